"""A program's peak of memory, measured in a process of its own, since no counter can be reset."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import jax
import psutil

from wideattn.console import warn
from wideattn.profiling import calls, memory
from wideattn.profiling.calls import Case


def megabytes(case: Case) -> float | None:
    """On one device. An accelerator must not be held by this process."""
    child = subprocess.run(
        [sys.executable, "-m", __name__],
        input=pickle.dumps(case),
        capture_output=True,
        env=os.environ | ({"JAX_PLATFORMS": "cpu"} if case.platform == "cpu" else {}),
    )
    if child.returncode == 0:
        return round(int(child.stdout.split()[-1]) / 1e6, 1)
    reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    warn(f"no memory peak for {case.run.shape}, {case.mode}: {reason or child.returncode}")
    return None


def _measure(case: Case) -> int:
    programs, process = case.programs(), psutil.Process()
    needed = memory.needed(programs, case.program(programs), case.training)
    memory.check(needed.total, memory.available(programs.layout, case.run.study.mesh))
    before = peak = process.memory_info().rss
    call = calls.prepared(case, programs, initialise=False)
    # The system's own high-water mark would include the compiler's memory.
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lambda: jax.block_until_ready(call()))
        while wait([running], timeout=2e-4).not_done:
            peak = max(peak, process.memory_info().rss)
    running.result()
    on_device = memory.peak_of(programs.layout.device)
    on_host = max(peak, process.memory_info().rss) - before
    return on_device or on_host // programs.layout.mesh.size


if __name__ == "__main__":
    print(_measure(pickle.load(sys.stdin.buffer)))
