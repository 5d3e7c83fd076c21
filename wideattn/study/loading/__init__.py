"""A study as a user gives it, with the checks that a stored one has passed already."""

import os
from collections.abc import Mapping
from typing import Any

from wideattn.config.keys import flatten
from wideattn.config.loading import read_study
from wideattn.config.schema import Study
from wideattn.config.sweep import models_of
from wideattn.study.loading import task_rules, unused
from wideattn.study.loading.fitted import with_fitted_sizes
from wideattn.study.loading.pretrained import with_checkpoint


def load_study(study: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Study:
    """A preset's name or a TOML file, with overrides such as `{"train.steps": 100}`.

    Here and in every other function, a mistake in the input raises a `ValueError` with the
    command's message.
    """
    loaded = with_checkpoint(read_study(study, overrides))
    models = models_of(loaded)
    for run in models:
        task_rules.check(run.study)
        task_rules.check_teacher(loaded, run)
    unused.check(loaded, models, given=flatten(overrides or {}))
    return with_fitted_sizes(loaded)
