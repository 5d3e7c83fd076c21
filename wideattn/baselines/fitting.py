"""Fitting a study's baselines. If that takes a while, another process does it beside the runs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from etils import epath

from wideattn import baselines
from wideattn.config.data import DataConfig
from wideattn.config.schema import Study
from wideattn.config.sweep import Run
from wideattn.data import dataset
from wideattn.data.task import Target
from wideattn.model.settings.section import is_own
from wideattn.parallel import hosts, machines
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


@contextmanager
def baselines_beside(
    folder: StudyFolder, runs: Sequence[Run], data: Mapping[DataConfig, dataset.Dataset]
) -> Iterator[None]:
    """Fits the baselines while its block runs, and times them after it."""
    slow: list[Study] = []

    def begin() -> None:
        for fingerprint, study in {data[r.study.data].fingerprint: r.study for r in runs}.items():
            if _are_missing(*folder.baseline_files(fingerprint, study.compare.metric)):
                say("Fitting the baselines")
                if _can_wait(data[study.data], study):
                    slow.append(study)
                else:
                    _fit(folder, [study])
                    _time()

    def finish() -> None:
        if not child:
            return
        if not child.pipe.poll():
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
    with Child(_ENVIRONMENT).call(_fit, folder, slow) if slow else nullcontext() as child:
        yield
        hosts.on_main(finish)


def _are_missing(scores: epath.Path, costs: epath.Path) -> bool:
    # A stop may have come between fitting the strong baseline and timing it.
    return not scores.exists() or (STRONG in storage.read_csv(scores) and not costs.exists())


def _can_wait(data: dataset.Dataset, study: Study) -> bool:
    """Whether another process fits them. Meanwhile a report can find only the commonest label."""
    has_encoder = study.model.pretrained and data.target is Target.LABEL
    if has_encoder and not machines.unimportable([Run({}, study)]):
        return True  # the frozen encoder would take an accelerator
    # Another process might not see a user's task as this one does.
    if data.target is not Target.LABEL or is_own(data.config.task):
        return False
    if data.task.text and len(data.train) > _QUICK_TEXTS:
        return True
    return len(data.train) * data.config.length > _QUICK_TOKENS


_untimed: dict[epath.Path, list[baselines.Baseline]] = {}  # by the file for their costs


def _fit(folder: StudyFolder, studies: list[Study]) -> None:
    for study in studies:
        data = dataset.load(study.data)
        file, costs_file = folder.baseline_files(data.fingerprint, study.compare.metric)
        table, timed = baselines.fit_all(data, study.compare.metric, study.model.checkpoint)
        storage.write_csv(file, table)
        if timed:
            _untimed[costs_file] = timed


def _time() -> None:
    while _untimed:
        file, each = _untimed.popitem()
        processor = {"processor": hardware.processor()}
        storage.write_json(file, {one.name: one.time(one.data.test) | processor for one in each})
