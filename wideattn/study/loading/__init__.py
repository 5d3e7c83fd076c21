"""A study as a user gives it, with the checks that reading its results does not need."""

import os
from collections.abc import Collection, Mapping
from typing import Any

from wideattn.config.keys import defaults, flatten, settings_of
from wideattn.config.loading import read_study, resolved
from wideattn.config.order import check_prerequisites
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, models_of
from wideattn.data.tasks import task_of
from wideattn.store import migrate
from wideattn.store.study_folder import StudyFolder
from wideattn.study.loading.fitted import with_fitted_sizes
from wideattn.study.loading.pretrained import with_checkpoint
from wideattn.system.console import warn
from wideattn.system.errors import UserError


def load_study(study: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Study:
    """A preset's name, a TOML file or a study's folder, with overrides: `{"train.steps": 100}`.

    Here and in every other function, a mistake in the input raises a `ValueError` with the
    command's message.
    """
    if folder := StudyFolder.named(study):
        loaded = resolved(folder.settings(), overrides)
    else:
        loaded = read_study(study, overrides, migrate.printed_settings)
    given = flatten(overrides or {})
    loaded = with_checkpoint(loaded, given)
    models, task = models_of(loaded), task_of(loaded.data.task)
    for run in models:
        task.check(run.study)
    check_prerequisites(loaded, models)
    _check_unused(loaded, models, given)
    return with_fitted_sizes(loaded)


def _check_unused(study: Study, models: list[Run], given: Collection[str]) -> None:
    """Warns of a setting that does nothing, if it is not at its default, or is `given` and on."""
    task, settings = task_of(study.data.task), settings_of(study)
    by_model = [dict([*task.unused(run.study.data), *run.study.unused()]) for run in models]
    for key, reason in sorted({k: why for found in by_model for k, why in found.items()}.items()):
        everywhere = all(key in found for found in by_model)
        if len(study.sweep.get(key, ())) > 1:
            if everywhere:
                raise UserError(
                    f"The sweep over {key} would train identical runs, since {reason}. Remove it."
                )
            warn(f"the sweep over {key} trains identical runs where {reason}.")
        elif everywhere and (settings[key] != defaults()[key] or (key in given and settings[key])):
            warn(f"{key} does nothing, since {reason}.")
