"""Fitting a study's baselines. If that takes a while, another process does it beside the runs."""

import queue
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from etils import epath

from wideattn import plugins, processes, storage
from wideattn.config.data import DataConfig
from wideattn.console import say
from wideattn.data import dataset
from wideattn.data.tasks import task_of
from wideattn.errors import WorkerDied
from wideattn.parallel import hosts
from wideattn.results.folder import StudyFolder

# Up to these sizes, fitting takes less time than starting a process.
_QUICK_TEXTS, _QUICK_TOKENS = 2000, 10**6


@contextmanager
def baselines_beside(
    folder: StudyFolder, data: Iterable[dataset.Dataset], metric: str
) -> Iterator[None]:
    """They are written by the time that the block has ended."""
    events: processes.Events = queue.SimpleQueue()
    slow: list[tuple[DataConfig, str, epath.Path]] = []

    def begin() -> None:
        for one in {one.fingerprint: one for one in data}.values():
            file = folder.baselines_file(one.fingerprint, metric)
            if not file.exists():
                say("Fitting the baselines")
                if _can_wait(one):
                    slow.append((one.config, metric, file))
                else:
                    _fit([(one.config, metric, file)])

    hosts.on_main(begin)
    child = None
    if slow:
        # One thread, so that it slows one run at most.
        child = processes.Child(events, {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
        child.call(_fit, slow)
    try:
        yield
        hosts.on_main(lambda: _wait(events) if child else None)
    finally:
        if child:
            child.close()


def _can_wait(data: dataset.Dataset) -> bool:
    """Until they are written, a report needs a floor, and can find only a label's by itself."""
    name = data.config.task
    if plugins.is_own(name) and not plugins.is_importable(name):
        return False
    task, examples = task_of(name), len(data.train)
    if task.per_position:
        return False
    if task.text and examples > _QUICK_TEXTS:
        return True
    return examples * data.config.length > _QUICK_TOKENS


def _fit(wanted: list[tuple[DataConfig, str, epath.Path]]) -> None:
    from wideattn.study import baselines  # scikit-learn is slow to import

    for config, metric, file in wanted:
        storage.write_csv(file, baselines.table(dataset.load(config), metric))


def _wait(events: processes.Events) -> None:
    if events.empty():
        say("Waiting for the baselines")
    while (event := events.get()).kind != "returned":
        if event.kind == "printed":
            say(event.value)
        elif event.kind == "refused":
            raise event.value
        elif event.kind == "ended":
            raise WorkerDied(
                f"The process that fitted the baselines {processes.how_it_ended(event.value)}. "
                "The runs are kept, and the same command fits the baselines again."
            )
