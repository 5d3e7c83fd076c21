"""A program's measured peak of memory.

A device's counter cannot be reset, so each program needs a fresh process. On a CPU one process
will do for all, if glibc gives its free pages back. It does so only with one arena, which the
command and its workers have. With more, a call reuses pages unseen, and its peak seems too low.
"""

import gc
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

import jax
import psutil

from wideattn.parallel import jax_settings
from wideattn.profiling import calls, memory
from wideattn.profiling.calls import Case
from wideattn.system import allocator
from wideattn.system.console import warn
from wideattn.system.errors import UserError
from wideattn.system.processes import Child
from wideattn.training.programs import Programs


def in_other_processes(cases: Iterable[Case]) -> Iterator[float | None]:
    """Each peak in MB on one device. This process must not hold an accelerator that they need."""
    child = None
    with ExitStack() as children:
        for case in cases:
            on_cpu = case.platform == "cpu"
            can_share = on_cpu and allocator.has_glibc()
            if not (can_share and child and child.is_alive):
                children.close()
                child = children.enter_context(Child({"JAX_PLATFORMS": "cpu"} if on_cpu else {}))
            try:
                yield child.call(_measure, case, jax_settings.current()).result(lambda _: None)
            except (UserError, RuntimeError) as error:
                reason = str(error).strip().rpartition("\n")[2]
                warn(f"no memory peak for {case.run.shape}, {case.mode}: {reason}")
                yield None
            if not can_share:
                children.close()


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


def _measure(case: Case, settings: dict[str, Any]) -> float:
    jax_settings.adopt(settings)
    programs = case.programs()
    needed = memory.needed(programs, case.program(programs), case.training)
    memory.check(needed.total, programs)
    return here(case, programs)
