"""A program's measured peak of memory.

A device's counter cannot be reset, so each program needs a fresh process. On a CPU with glibc this
process will do, once it has given its free pages back.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax
import psutil

from wideattn import allocator
from wideattn.console import warn
from wideattn.profiling import calls, memory
from wideattn.profiling.calls import Case
from wideattn.training.programs import Programs


def in_a_fresh_process(case: Case) -> float | None:
    """In MB on one device. An accelerator must not be held by this process."""
    child = subprocess.run(
        [sys.executable, "-m", __name__],
        input=pickle.dumps(case),
        capture_output=True,
        env=os.environ | ({"JAX_PLATFORMS": "cpu"} if case.platform == "cpu" else {}),
    )
    if child.returncode == 0:
        return float(child.stdout.split()[-1])
    reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    warn(f"no memory peak for {case.run.shape}, {case.mode}: {reason or child.returncode}")
    return None


def can_be_measured_here(programs: Programs) -> bool:
    return programs.layout.device.platform == "cpu" and allocator.has_glibc()


def here(case: Case, programs: Programs) -> float:
    """In MB on one device: the program's inputs, and all that it needs while it runs."""
    calls.prepared(case, programs, initialise=False)  # so that no compiling is counted
    on_host = growth(lambda: calls.prepared(case, programs, initialise=False)())
    size = memory.peak_of(programs.layout.device) or on_host / programs.layout.mesh.size
    return round(size / 1e6, 1)


def growth(call: Callable[[], Any]) -> int:
    """Of this process, in bytes. The system's own high-water mark would include the compiler's."""
    process = psutil.Process()
    gc.collect()  # or what is freed during the call would hide what the call takes
    allocator.release_freed_memory()
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: jax.block_until_ready(call()))
        while wait([running], timeout=2e-4).not_done:
            peak = max(peak, process.memory_info().rss)
    running.result()
    return max(peak, process.memory_info().rss) - before


def _measure(case: Case) -> float:
    programs = case.programs()
    needed = memory.needed(programs, case.program(programs), case.training)
    memory.check(needed.total, memory.available(programs.layout, case.run.study.mesh))
    return here(case, programs)


if __name__ == "__main__":
    print(_measure(pickle.load(sys.stdin.buffer)))
