"""A study as a user gives it, with the checks that reading its results does not need."""

import os
from collections.abc import Mapping
from typing import Any

from wideattn.config.keys import flatten
from wideattn.config.loading import read_study, resolved
from wideattn.config.schema import Study
from wideattn.config.sweep import models_of
from wideattn.store import migrate
from wideattn.store.study_folder import StudyFolder
from wideattn.study.loading import task_rules, unused
from wideattn.study.loading.fitted import with_fitted_sizes
from wideattn.study.loading.pretrained import with_checkpoint


def load_study(study: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Study:
    """A preset's name, a TOML file or a study's folder, with overrides: `{"train.steps": 100}`.

    Here and in every other function, a mistake in the input raises a `ValueError` with the
    command's message.
    """
    if folder := StudyFolder.named(study):
        loaded = resolved(folder.settings(), overrides)
    else:
        loaded = read_study(study, overrides, migrate.printed_settings)
    loaded = with_checkpoint(loaded)
    models = models_of(loaded)
    for run in models:
        task_rules.check(run.study)
        task_rules.check_teacher(loaded, run)
    unused.check(loaded, models, given=flatten(overrides or {}))
    return with_fitted_sizes(loaded)
