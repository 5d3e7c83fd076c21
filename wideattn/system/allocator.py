"""XLA's CPU runtime frees its buffers after each call, and glibc returns large ones to the system.

Every step then faults its pages in again. The command turns that off for its own process, if it
computes on the CPU. An accelerator's buffers are not glibc's, so its host would gain nothing, while
its many threads would share one arena and the compiler's memory would never be given back.
"""

import ctypes
import gc
import importlib.util
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_KEPT = 1 << 30
"""glibc often cannot reuse a freed buffer's place, so it holds several for each that is in use."""
has_one_arena = False
"""Threads that allocate much then wait for each other: a tokeniser's take seven times as long."""


def keep_freed_memory() -> None:
    """Tells glibc and Python to free less often. Call it before a thread starts its own arena."""
    global has_one_arena
    if not computes_on_cpu(os.getenv("JAX_PLATFORMS")):
        return
    gc.set_threshold(50_000)  # importing and tracing make many objects, and little garbage
    if has_glibc():
        has_one_arena = True
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_TRIM_THRESHOLD, -1)
        if not mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT):
            mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that glibc takes before 2.35


def computes_on_cpu(platforms: str | None) -> bool:
    """Asking JAX would start its threads, and take the accelerator."""
    if platforms:
        return platforms.split(",")[0] == "cpu"
    return not any(importlib.util.find_spec(name) for name in ("jax_plugins", "libtpu"))


def has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def release_freed_memory() -> None:
    """Gives every free page back to the system, so that the process holds only what it uses."""
    if has_glibc():
        ctypes.CDLL(None).malloc_trim(0)
