"""A program's measured peak of memory.

A device's counter cannot be reset, so each program needs a fresh process. On a CPU one process
will do for all, if glibc gives its free pages back. It does so only with one arena, which the
command and its workers have. With more, a call reuses pages unseen, and its peak seems too low.
"""

import gc
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import jax
import psutil

from wideattn.parallel import machines
from wideattn.profiling import calls, memory
from wideattn.profiling.calls import Case
from wideattn.system import allocator
from wideattn.system.console import progress, warn
from wideattn.system.errors import UserError
from wideattn.training.programs import Programs


def fill_in(rows: list[dict[str, Any]], cases: Iterable[Case], environment: dict[str, str]) -> None:
    """Gives the cases' rows their peaks. This process must not hold an accelerator they need."""
    can_share, child = environment == machines.CPU_ONLY and allocator.has_glibc(), None
    with ExitStack() as children, progress("Measuring peaks of memory", len(rows)) as update:
        for done, (row, case) in enumerate(zip(rows, cases, strict=True)):
            if row["status"] != "measured" or not case.run.study.profile.peak_memory:
                continue
            if not (can_share and child and child.is_alive):
                children.close()
                child = children.enter_context(machines.child(environment))
            try:
                row["peak_mb"] = child.call(_measure, case).result(printed=lambda _: None)
            except (UserError, RuntimeError) as error:
                reason = str(error).strip().rpartition("\n")[2]
                warn(f"no memory peak for {case.run.shape}, {case.mode}: {reason}")
            update(done + 1)


def here(case: Case, programs: Programs) -> float:
    """The peak in MB on one device: the program's inputs, and all that it needs as it runs."""
    calls.prepared(case, programs, initialise=False)  # so that no compiling is counted
    on_host = growth(lambda: calls.prepared(case, programs, initialise=False)())
    size = memory.peak_of(programs.layout.device) or on_host / programs.layout.mesh.size
    return round(size / 1e6, 1)


def growth(call: Callable[[], Any]) -> int:
    """The bytes that a call adds to this process. The system's peak would include compiling."""
    process = psutil.Process()
    gc.freeze()  # or old garbage, if freed during the call, would hide what the call takes
    allocator.release_freed_memory()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: jax.block_until_ready(call()))
        while wait([running], timeout=2e-4).not_done:
            peak = max(peak, process.memory_info().rss)
    gc.unfreeze()
    running.result()
    return max(peak, process.memory_info().rss) - before


def _measure(case: Case) -> float:
    return here(case, case.programs())
