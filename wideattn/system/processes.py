"""Other Python processes that call functions for this one.

Unlike those of `multiprocessing` they never import the main module, so they work from a notebook
and from a script with no main guard. One whose parent dies ends at once.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, Literal, NamedTuple, Self

import psutil

from wideattn.system import allocator
from wideattn.system.console import say, warn
from wideattn.system.errors import Stopped, UserError, WorkerDied


class Event(NamedTuple):
    child: "Child"
    kind: Literal["printed", "told", "returned", "refused", "crashed", "ended"]
    value: Any
    """A line, what `tell` was given, the function's value, a `UserError`, a traceback, a status."""


Events = queue.SimpleQueue[Event]


class Child:
    def __init__(
        self,
        environment: Mapping[str, str] = {},
        cores: Sequence[int] = (),
        events: Events | None = None,
        keeps_memory: bool = True,
    ) -> None:
        """Starts the process. All that happens goes into `events`, of which "ended" is the last."""
        self.events = Events() if events is None else events
        inherited = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(entry) or "." for entry in sys.path),
            "PYTHONIOENCODING": "utf-8",
            "TTY_COMPATIBLE": "0",  # plain lines, whatever FORCE_COLOR says
        }
        serve = f"_serve({keeps_memory})"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__}; {__name__}.{serve}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=inherited | dict(environment),
        )
        if cores:  # from here, or a slow start would undo a later `use_all_cores`
            self._confine_to(cores)
        threading.Thread(target=self._listen, daemon=True).start()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Self:
        """Starts a call, after any earlier ones. The child must be able to import the function."""
        assert self._process.stdin
        with suppress(OSError):  # it has died, as its last event will say
            _write(self._process.stdin, pickle.dumps((function, arguments)))
        return self

    def result(self, printed: Callable[[str], None] = say, deadline: float | None = None) -> Any:
        """The value of the next call to end. `deadline` is on the clock `time.monotonic`."""
        while True:
            try:
                left = None if deadline is None else max(deadline - time.monotonic(), 0)
                _, kind, value = self.events.get(timeout=left)
            except queue.Empty:
                raise TimeoutError from None
            if kind == "returned":
                return value
            if kind == "printed":
                printed(value)
            elif kind == "refused":
                raise value
            elif kind == "crashed":
                raise RuntimeError(f"A call failed in another process:\n{value}")
            elif kind == "ended":
                raise WorkerDied(how_it_ended(value))

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def use_all_cores(self) -> None:
        """Undoes `cores`."""
        if hasattr(os, "sched_getaffinity"):
            self._confine_to(os.sched_getaffinity(0))

    def _confine_to(self, cores: Iterable[int]) -> None:
        with suppress(OSError, psutil.Error):  # it has ended
            for thread in psutil.Process(self._process.pid).threads():
                os.sched_setaffinity(thread.id, cores)

    def stop(self) -> None:
        """A run that it is training is saved first."""
        self._process.terminate()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def _listen(self) -> None:
        assert self._process.stdout
        printing = threading.Thread(target=self._pass_on_lines, daemon=True)
        printing.start()
        with self._process.stdout as replies, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self.events.put(Event(self, *pickle.load(replies)))
        status = self._process.wait()
        printing.join(timeout=5)  # a process that the child started may hold the pipe
        self.events.put(Event(self, "ended", status))

    def _pass_on_lines(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                self.events.put(Event(self, "printed", line.decode(errors="replace").rstrip()))


def with_the_usual_allocator(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's value, from another process if this one's allocator would slow its threads."""
    if not allocator.has_one_arena:
        return function(*arguments)

    def pass_on(line: str) -> None:
        if line.startswith("warning: "):
            warn(line.removeprefix("warning: "))
        else:
            say(line)

    with Child(keeps_memory=False) as child:
        return child.call(function, *arguments).result(pass_on)


def how_it_ended(status: int) -> str:
    if status == -9:
        return "was killed, perhaps for lack of memory"
    if status < 0:
        return f"died of {signal.strsignal(-status)}"
    return f"ended with exit status {status}"


def _write(stream: IO[bytes], message: Any) -> None:
    pickle.dump(message, stream)
    stream.flush()


# The child's side.

_replies: IO[bytes]


def tell(value: Any) -> None:
    """Sends the parent news of the call that is being made."""
    _write(_replies, ("told", value))


def _serve(keeps_memory: bool) -> None:
    global _replies
    # Training sets handlers of its own. At any other time there is nothing to save.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: os._exit(128 + number))
    if keeps_memory:
        allocator.keep_freed_memory()
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    calls: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    # Not sys.stdin, which a debugger would read, and whose lock Python waits for at a crash.
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_receive, args=(requests, calls), daemon=True).start()
    while True:
        try:  # a signal that reaches another thread is handled only when this one wakes
            call = calls.get(timeout=0.5)
        except queue.Empty:
            continue
        function, arguments = pickle.loads(call)
        try:
            _write(_replies, ("returned", function(*arguments)))
        except UserError as error:
            _write(_replies, ("refused", error))
        except Stopped as stop:
            os._exit(128 + stop.signal)
        except Exception:
            _write(_replies, ("crashed", traceback.format_exc()))


def _receive(requests: IO[bytes], calls: queue.SimpleQueue[bytes]) -> None:
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            calls.put(pickle.load(requests))
    os._exit(1)  # the parent is gone, and its study may be started again at any moment
