"""XLA's CPU runtime frees its buffers after each call, and glibc returns large ones to the system.

Every step then faults its pages in again. The command turns that off for its own process.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Call it before any thread starts: a thread's own arena maps large buffers regardless."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)
