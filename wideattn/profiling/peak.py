"""A program's peak of memory, measured in a process of its own, since no counter can be reset."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax
import joblib
import psutil

from wideattn import forks
from wideattn.console import progress, warn
from wideattn.parallel.sizes import Sizes
from wideattn.profiling import calls, estimates, memory
from wideattn.profiling.calls import Case
from wideattn.training.models import architecture

_BYTES_OF_A_PROCESS = 10**9


def megabytes(cases: Sequence[Case], on_cpu: bool) -> list[float | None]:
    """On one device. Unless they are known to be `on_cpu`, this process must not hold it."""
    peaks: list[float | None] = []
    environment = {"JAX_PLATFORMS": "cpu"} if on_cpu else {}
    outcomes = forks.each_afresh(_measure, cases, _at_once(cases) if on_cpu else 1, environment)
    with progress("Measuring peaks of memory", len(cases)) as update:
        for case, outcome in zip(cases, outcomes, strict=True):
            if isinstance(outcome, forks.Failure):
                warn(f"no memory peak for {case.run.shape}, {case.mode}: {outcome.reason}")
                peaks.append(None)
            else:
                peaks.append(round(outcome / 1e6, 1))
            update(len(peaks))
    return peaks


def _at_once(cases: Sequence[Case]) -> int:
    def needed(case: Case) -> float:
        config = architecture(case.run, "cpu")
        config = config.model_copy(update={"fast_readout": case.fast, "length": case.length})
        return estimates.memory(config, case.run.study.train, Sizes(), remat=False)

    each = _BYTES_OF_A_PROCESS + 2 * max(map(needed, cases), default=0)
    return max(min(joblib.cpu_count(), int(psutil.virtual_memory().available // each)), 1)


def _measure(case: Case) -> int:
    programs = case.programs()
    needed = memory.needed(programs, case.program(programs), case.training)
    memory.check(needed.total, memory.available(programs.layout, case.run.study.mesh))
    on_host = growth(lambda: calls.prepared(case, programs, initialise=False)())
    return memory.peak_of(programs.layout.device) or on_host // programs.layout.mesh.size


def growth(call: Callable[[], Any]) -> int:
    """Of this process, in bytes. The system's own high-water mark would include the compiler's."""
    process = psutil.Process()

    def resident() -> int:
        sizes = process.memory_info()
        return sizes.rss - getattr(sizes, "shared", 0)  # without libraries' code

    before = peak = resident()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: jax.block_until_ready(call()))
        while wait([running], timeout=2e-4).not_done:
            peak = max(peak, resident())
    running.result()
    return max(peak, resident()) - before
