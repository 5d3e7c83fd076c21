"""What wideattn would refuse on the machines, refused before they are asked for.

Nothing here touches a device or reads data. Loading the study has fetched and checked any
pretrained checkpoint.
"""

import glob
from pathlib import Path
from typing import NamedTuple

from launch.studies import Queue, results_folder
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, distinct_models, expand
from wideattn.system.errors import UserError


class Machines(NamedTuple):
    """Where one run trains."""

    platform: str
    devices: int | None
    """None if the launcher cannot know."""
    processes: int = 1
    same_packages: bool = True
    """False if they may import modules that this Python cannot."""


def check(queue: Queue, machines: Machines, out: str) -> None:
    if "://" in out and not out.startswith("gs://"):
        raise UserError(f'--out "{out}" is neither a local folder nor a gs:// one.')
    for name, study in queue.items():
        try:
            _check_profile(study, machines.platform)
            for run in distinct_models(expand(study)):
                _check_data(run)
                _check_model(run, machines)
            _check_folder(study, results_folder(out, name))
        except UserError as error:
            raise UserError(f"{study.name}: {error}") from None


def missing_data(queue: Queue) -> list[str]:
    """The local values of data.path that do not exist on this machine."""
    paths = {run.study.data.path for study in queue.values() for run in expand(study)}
    local = [path for path in paths if path and not path.startswith(("gs://", "tfds:"))]
    return sorted(path for path in local if not _exists(Path(path).expanduser()))


def _exists(path: Path) -> bool:
    """Whether it is there, or is a pattern that matches something."""
    return path.exists() or any(glob.iglob(str(path), recursive=True))  # noqa: PTH207


def _check_profile(study: Study, platform: str) -> None:
    if study.profile.enabled and study.profile.device not in ("auto", "cpu", platform):
        raise UserError(
            f'profile.device = "{study.profile.device}", and the machines train on a '
            f'{platform.upper()}. Set it to "auto" or "cpu".'
        )


# The imports below wait until they are needed, so that `tpu status` and its like start quickly.


def _check_data(run: Run) -> None:
    from wideattn.data.tasks import task_of

    config = run.study.data
    if not config.path:
        task_of(config.task).read(config)  # refuses what cannot be had, and fetches nothing yet
    elif "://" in config.path and not config.path.startswith("gs://"):
        raise UserError(f'data.path = "{config.path}" is neither a local path nor a gs:// one.')


def _check_model(run: Run, machines: Machines) -> None:
    import jax

    from wideattn.data.tasks import task_of
    from wideattn.parallel.sizes import Machine, sizes_for
    from wideattn.training import optimisers
    from wideattn.training.spec import resolve

    if machines.devices:
        sizes_for(run, machines.devices, machines.processes > 1)
    if machines.same_packages or not run.own_code:
        # A user's own module may make arrays on import, which would take a worker's GPU.
        jax.config.update("jax_platforms", "cpu")
        data = run.study.data
        signature = task_of(data.task).assumed_signature(data)
        resolve(run.for_inference(), Machine(machines.platform), signature)
        optimisers.factory_of(run.study.train.optimiser)


def _check_folder(study: Study, folder: str) -> None:
    """This machine may lack the right, or the library, to read a bucket."""
    from wideattn.store.study_folder import StudyFolder

    if "://" not in folder and "://" not in (study.data.path or ""):
        place = StudyFolder.of(study, folder)
        place.check(study)
        place.check_can_write(study)
