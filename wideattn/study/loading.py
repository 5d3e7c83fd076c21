"""A study as a user gives it, with the checks that a stored one has passed already."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from wideattn import storage
from wideattn.config.data import DataConfig
from wideattn.config.keys import flatten
from wideattn.config.loading import read_study
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, models_of
from wideattn.data import archives, dataset
from wideattn.data.tasks import task_of
from wideattn.study import task_rules, unused

_HELD_SHARE = 0.99


def load_study(study: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Study:
    """A preset's name or a TOML file, with overrides such as `{"train.steps": 100}`."""
    loaded = read_study(study, overrides)
    models = models_of(loaded)
    for run in models:
        task_rules.check(run.study)
    unused.check(loaded, models, given=flatten(overrides or {}))
    return _with_fitted_length(loaded, models)


def _with_fitted_length(study: Study, models: list[Run]) -> Study:
    """Unchanged if the data is not on this machine. Fitting it again changes nothing."""
    configs = {run.study.data for run in models}
    if "data.length" in study.sweep or not all(map(_can_fit_length, configs)):
        return study
    needed = (np.quantile(dataset.load(one).train.lengths, _HELD_SHARE) for one in configs)
    length = 8 * math.ceil((max(needed) + 1) / 8) - 1  # CLS makes it a multiple of 8
    data = study.data.model_copy(update={"length": min(length, study.data.length)})
    return study.model_copy(update={"data": data})


def _can_fit_length(config: DataConfig) -> bool:
    if not (config.fit_length and config.path and "fit_length" in task_of(config.task).options):
        return False
    return config.path.startswith(archives.TFDS) or storage.path_of(config.path).exists()
