"""Messages and progress on standard error: bars on a terminal, plain lines elsewhere."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import IO, Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

from wideattn.system import heartbeat

LINE_EVERY_SECONDS: float = 15


class Forgiving:
    """A stream whose writes never fail."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError, ValueError):  # the latter if it is closed
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError, ValueError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def forgive_standard_error() -> None:
    """Keeps a failed message or a failed last flush from replacing the command's exit status."""
    # If it was closed from the start, the next file opened would get its number, and XLA's logs.
    stream = sys.stderr or open(os.devnull, "w")  # noqa: SIM115, PTH123
    sys.stderr = Forgiving(stream)


class _Console(Console):
    """Rich's own ends the process at a broken pipe."""

    @property  # type: ignore[misc]
    def file(self) -> Any:
        return Forgiving(super().file)


# Without markup, because messages quote users' text.
console = _Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    heartbeat.beat()
    console.print(message)


def some(names: Sequence[str], separator: str = ", ", most: int = 10) -> str:
    """The first names of a list that may be too long for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(names[:most]) + more


_gathering: ContextVar[tuple[list[str], ...]] = ContextVar("gathering", default=())
_given: set[str] = set()


def warn(message: str) -> None:
    lacking = [gathered for gathered in _gathering.get() if message not in gathered]
    for gathered in lacking:
        gathered.append(message)
    if len(lacking) == len(_gathering.get()):
        _given.add(message)
        console.print(f"warning: {message}", style="yellow")


def warn_unless_given(message: str) -> None:
    """Warns, unless this process has given the same warning."""
    if message not in _given:
        warn(message)


@contextmanager
def each_warning_once() -> Iterator[list[str]]:
    """A block for work that passes over data several times. It yields the warnings so far."""
    gathered: list[str] = []
    token = _gathering.set((*_gathering.get(), gathered))
    try:
        yield gathered
    finally:
        _gathering.reset(token)


@contextmanager
def progress(title: str, total: int | None, start: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `update(done, note="")`."""
    display = _bar if console.is_terminal else _lines
    with display(title, total, start) as show:

        def update(done: int, note: str = "") -> None:
            heartbeat.beat()
            show(done, note)

        yield update


class Bars:
    """A bar for each piece of work that goes on now. Off a terminal they show nothing."""

    def __init__(self, display: Progress) -> None:
        self._display = display
        self._tasks: dict[str, TaskID] = {}

    def show(self, title: str, done: int, total: int | None, note: str = "") -> None:
        if title not in self._tasks:
            self._tasks[title] = self._display.add_task(title, total=total, completed=done, note="")
        self._display.update(self._tasks[title], completed=done, note=note)

    def remove(self, title: str) -> None:
        if title in self._tasks:
            self._display.remove_task(self._tasks.pop(title))


@contextmanager
def bars() -> Iterator[Bars]:
    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
    )
    with display if console.is_terminal else nullcontext():
        yield Bars(display)


def hide_progress() -> None:
    """Hides this process's progress, which another one displays."""
    global LINE_EVERY_SECONDS
    LINE_EVERY_SECONDS = math.inf


@contextmanager
def _bar(title: str, total: int | None, start: int) -> Iterator[Callable[[int, str], None]]:
    with bars() as shown:
        shown.show(title, start, total)
        yield lambda done, note: shown.show(title, done, total, note)


@contextmanager
def _lines(title: str, total: int | None, start: int) -> Iterator[Callable[[int, str], None]]:
    began = printed = time.monotonic()

    def show(done: int, note: str) -> None:
        nonlocal printed
        now = time.monotonic()
        if now - printed < LINE_EVERY_SECONDS or done == start:
            return
        printed = now
        count = f"{done:,}"
        if total:
            left = timedelta(seconds=round((now - began) / (done - start) * (total - done)))
            count += f" of {total:,}, {left} left"
        say(f"{title}: {count}  {note}".rstrip())

    yield show
