"""Ctrl-C, SIGTERM and preemption as requests that the training loop answers between steps."""

import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jax.experimental import multihost_utils

from wideattn.system.errors import RunFailed, Stopped

# All hosts check at the same places, so this count names one moment on all of them.
_checks = itertools.count()


def check_hosts() -> None:
    """Raises `Stopped` on all hosts at once, when any of them has had SIGTERM.

    JAX's runtime holds that signal on several hosts, so long work of any kind must call this.
    It looks for the signal once a second, so work that is about to end may still finish.
    """
    if multihost_utils.reached_preemption_sync_point(next(_checks)):
        raise Stopped(signal.SIGTERM)


@contextmanager
def deferred() -> Iterator[Callable[[], None]]:
    """Yields `check()`, which raises `Stopped` once a signal has come: on all hosts at once."""
    received: list[int] = []
    among_hosts = jax.distributed.is_initialized()

    def check() -> None:
        check_hosts()
        if received:
            raise Stopped(received[0])

    def note(number: int, _: Any) -> None:
        if among_hosts:  # JAX's runtime holds SIGTERM, and tells the other hosts
            os.kill(os.getpid(), signal.SIGTERM)
        else:
            received.append(number)

    numbers = [signal.SIGINT] if among_hosts else [signal.SIGINT, signal.SIGTERM]
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Python lets only the main thread handle signals
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield check
    except RunFailed:
        check()  # or the study would go on to its next run
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    check()
