"""Fitting a study's baselines. If that takes a while, another process does it beside the runs."""

import queue
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from etils import epath

from wideattn import plugins, processes, storage
from wideattn.config.data import DataConfig
from wideattn.console import say
from wideattn.data import dataset
from wideattn.data.tasks import task_of
from wideattn.errors import WorkerDied
from wideattn.parallel import hosts
from wideattn.profiling import hardware
from wideattn.results.folder import StudyFolder
from wideattn.results.statistics import STRONG
from wideattn.study.timed_baseline import TimedBaseline

# Up to these sizes, fitting takes less time than starting a process.
_QUICK_TEXTS, _QUICK_TOKENS = 2000, 10**6


class Wanted(NamedTuple):
    config: DataConfig
    metric: str
    file: epath.Path
    costs_file: epath.Path


@contextmanager
def baselines_beside(
    folder: StudyFolder, data: Iterable[dataset.Dataset], metric: str
) -> Iterator[None]:
    """They are written by the time that the block has ended, and timed after it."""
    events: processes.Events = queue.SimpleQueue()
    slow: list[Wanted] = []

    def begin() -> None:
        for one in {one.fingerprint: one for one in data}.values():
            files = folder.baselines_file, folder.baseline_costs_file
            wanted = Wanted(one.config, metric, *(file(one.fingerprint, metric) for file in files))
            if _is_missing(wanted):
                say("Fitting the baselines")
                if _can_wait(one):
                    slow.append(wanted)
                else:
                    _fit([wanted])
                    _time()

    hosts.on_main(begin)
    child = None
    if slow:
        # One thread, so that it slows one run at most.
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        child = processes.Child(events, threads | {"JAX_PLATFORMS": "cpu"})
        child.call(_fit, slow)

    def finish() -> None:
        if child:
            if events.empty():
                say("Waiting for the baselines")
            _wait(events)
            child.call(_time)
            _wait(events)

    try:
        yield
        hosts.on_main(finish)
    finally:
        if child:
            child.close()


def _is_missing(wanted: Wanted) -> bool:
    """A stop may have come between fitting the strong baseline and timing it."""
    if not wanted.file.exists():
        return True
    return STRONG in storage.read_csv(wanted.file) and not wanted.costs_file.exists()


def _can_wait(data: dataset.Dataset) -> bool:
    """Until they are written, a report needs a floor, and can find only a label's by itself."""
    name = data.config.task
    if plugins.is_own(name):  # another process might not see it as this one does
        return False
    task, examples = task_of(name), len(data.train)
    if task.per_position:
        return False
    if task.text and examples > _QUICK_TEXTS:
        return True
    return examples * data.config.length > _QUICK_TOKENS


# By the file for their costs, and then by name.
_untimed: dict[epath.Path, dict[str, Callable[[], dict]]] = {}


def _fit(all_wanted: list[Wanted]) -> None:
    from wideattn.study import baselines  # scikit-learn is slow to import

    for config, metric, file, costs_file in all_wanted:
        data = dataset.load(config)
        table = baselines.table(data, metric)
        for name, kind in _timed_baselines(config).items():
            with baselines.left_out_on_failure(name):
                model, texts = kind(data, metric), list(data.texts(data.test))
                table[name] = model.predict(texts)
                _untimed.setdefault(costs_file, {})[name] = partial(model.costs, texts)
        storage.write_csv(file, table)


def _timed_baselines(config: DataConfig) -> dict[str, type[TimedBaseline]]:
    task = task_of(config.task)
    kinds: dict[str, type[TimedBaseline]] = {}
    if task.text and not task.per_position:
        from wideattn.study.strong_baseline import StrongBaseline

        kinds[STRONG] = StrongBaseline
    if config.tokeniser:
        from wideattn.study.frozen_baseline import FrozenEncoder

        kinds["frozen encoder"] = FrozenEncoder
    return kinds


def _time() -> None:
    while _untimed:
        file, each = _untimed.popitem()
        processor = {"processor": hardware.processor()}
        storage.write_json(file, {name: costs() | processor for name, costs in each.items()})


def _wait(events: processes.Events) -> None:
    while (event := events.get()).kind != "returned":
        if event.kind == "printed":
            say(event.value)
        elif event.kind == "refused":
            raise event.value
        elif event.kind == "crashed":
            raise RuntimeError(f"Fitting the baselines failed:\n{event.value}")
        elif event.kind == "ended":
            raise WorkerDied(
                f"The process that fitted the baselines {processes.how_it_ended(event.value)}. "
                "The runs are kept, and the same command fits the baselines again."
            )
