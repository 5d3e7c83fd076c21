"""Ctrl-C and SIGTERM as requests that the training loop answers between steps."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from wideattn.errors import Stopped


@contextmanager
def deferred() -> Iterator[Callable[[], None]]:
    """Yields `check()`, which raises `Stopped` once a signal has come."""
    received: list[int] = []

    def check() -> None:
        if received:
            raise Stopped(received[0])

    def note(number: int, _: Any) -> None:
        received.append(number)

    # Python lets only the main thread handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield check
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    check()
