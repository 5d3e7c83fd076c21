"""Fitting a study's baselines. If that takes a while, another process does it beside the runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from etils import epath

from wideattn import baselines
from wideattn.config.data import DataConfig
from wideattn.config.schema import Study
from wideattn.config.sweep import Run
from wideattn.data import dataset
from wideattn.data.task import Target
from wideattn.model.settings.section import is_own
from wideattn.parallel import hosts
from wideattn.profiling import hardware
from wideattn.results.statistics import STRONG
from wideattn.store import storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system.console import say
from wideattn.system.errors import WorkerDied
from wideattn.system.processes import Child

# Up to these sizes, fitting takes less time than starting a process.
_QUICK_TEXTS, _QUICK_TOKENS = 2000, 10**6
# One thread, so that it slows one run at most.
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}


class Wanted(NamedTuple):
    study: Study
    file: epath.Path
    costs_file: epath.Path


@contextmanager
def baselines_beside(
    folder: StudyFolder, runs: Sequence[Run], data: Mapping[DataConfig, dataset.Dataset]
) -> Iterator[None]:
    """Fits the baselines while its block runs, and times them after it."""
    slow: list[Wanted] = []

    def begin() -> None:
        studies = {data[run.study.data].fingerprint: run.study for run in runs}
        for fingerprint, study in studies.items():
            wanted = Wanted(study, *folder.baseline_files(fingerprint, study.compare.metric))
            if _is_missing(wanted):
                say("Fitting the baselines")
                if _can_wait(data[study.data]):
                    slow.append(wanted)
                else:
                    _fit([wanted])
                    _time()

    def finish() -> None:
        if slow:
            if child.events.empty():
                say("Waiting for the baselines")
            try:
                child.result()
                child.call(_time).result()
            except WorkerDied as error:
                raise WorkerDied(
                    f"The process that fitted the baselines {error}. "
                    "The runs are kept, and the same command fits the baselines again."
                ) from None

    hosts.on_main(begin)
    with ExitStack() as children:
        if slow:
            child = children.enter_context(Child(_ENVIRONMENT)).call(_fit, slow)
        yield
        hosts.on_main(finish)


def _is_missing(wanted: Wanted) -> bool:
    if not wanted.file.exists():
        return True
    # A stop may have come between fitting the strong baseline and timing it.
    return STRONG in storage.read_csv(wanted.file) and not wanted.costs_file.exists()


def _can_wait(data: dataset.Dataset) -> bool:
    """Whether another process fits them. Meanwhile a report can find only the commonest label."""
    # Another process might not see a user's task as this one does.
    if data.target is not Target.LABEL or is_own(data.config.task):
        return False
    if data.task.text and len(data.train) > _QUICK_TEXTS:
        return True
    return len(data.train) * data.config.length > _QUICK_TOKENS


_untimed: dict[epath.Path, list[baselines.Baseline]] = {}  # by the file for their costs


def _fit(all_wanted: list[Wanted]) -> None:
    for study, file, costs_file in all_wanted:
        data = dataset.load(study.data)
        table, timed = baselines.fit_all(data, study.compare.metric, study.model.checkpoint)
        storage.write_csv(file, table)
        if timed:
            _untimed[costs_file] = timed


def _time() -> None:
    while _untimed:
        file, each = _untimed.popitem()
        processor = {"processor": hardware.processor()}
        storage.write_json(file, {one.name: one.time(one.data.test) | processor for one in each})
