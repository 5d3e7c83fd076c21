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
from wideattn.console import each_warning_once
from wideattn.data import archives, dataset
from wideattn.data.tasks import task_of
from wideattn.study import task_rules, unused
from wideattn.study.pretrained import with_checkpoint

_HELD_SHARE = 0.99


def load_study(study: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Study:
    """A preset's name or a TOML file, with overrides such as `{"train.steps": 100}`."""
    loaded = with_checkpoint(read_study(study, overrides))
    models = models_of(loaded)
    for run in models:
        task_rules.check(run.study)
    unused.check(loaded, models, given=flatten(overrides or {}))
    return _with_fitted_length(loaded, models)


@each_warning_once()
def _with_fitted_length(study: Study, models: list[Run]) -> Study:
    """Unchanged if the data is not on this machine. Fitting it again changes nothing."""
    configs = {run.study.data for run in models}
    if "data.length" in study.sweep or not all(map(_can_fit_length, configs)):
        return study
    lengths = [dataset.load(one).train.lengths for one in configs]
    needed = max(np.quantile(each, _HELD_SHARE) for each in lengths)
    length = min(8 * math.ceil((needed + 1) / 8) - 1, study.data.length)  # CLS fills it up
    mean = max(np.minimum(each, length).mean() for each in lengths)
    typical = study.profile.typical_length or max(math.ceil(mean), 1)
    for one in configs:  # now, so that the reader's warnings are not given a second time
        dataset.load(one.model_copy(update={"length": length}))
    data = study.data.model_copy(update={"length": length})
    profile = study.profile.model_copy(update={"typical_length": typical})
    return study.model_copy(update={"data": data, "profile": profile})


def _can_fit_length(config: DataConfig) -> bool:
    if not (config.fit_length and config.path and "fit_length" in task_of(config.task).options):
        return False
    if not storage.is_local(config.path):  # loading a study must not reach for a bucket
        return False
    return config.path.startswith(archives.TFDS) or storage.path_of(config.path).exists()
