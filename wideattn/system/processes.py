"""Other Python processes that call functions for this one, over the standard library's pipes.

Those of `multiprocessing` import the main module, which a notebook or a script with no main guard
cannot have. Those of loky cannot report progress, or be asked to save and stop.
"""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Literal, Self

import psutil

from wideattn.system import allocator
from wideattn.system.console import say, warn
from wideattn.system.errors import Stopped, UserError, WorkerDied

Kind = Literal["printed", "told", "returned", "raised"]


def echo(line: str) -> None:
    """Prints a child's line as this process's own."""
    if line.startswith("warning: "):
        warn(line.removeprefix("warning: "))
    else:
        say(line)


class Child:
    """A process that ends with its `with` block, or at once if its parent dies."""

    def __init__(self, environment: Mapping[str, str] = {}, keeps_memory: bool = True) -> None:
        self.pipe, theirs = Pipe()
        inherited = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(entry) or "." for entry in sys.path),
            "PYTHONIOENCODING": "utf-8",
            "TTY_COMPATIBLE": "0",  # plain lines, whatever FORCE_COLOR says
        }
        serve = f"from {__name__} import _serve; _serve({os.getpid()}, {keeps_memory})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", serve],
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,  # so that its lines stay apart from our progress bars
                stderr=subprocess.STDOUT,
                env=inherited | dict(environment),
            )
        self.sources: list[Any] = [self._process.stdout, self.pipe]
        """`receive` has a message once one of these can be read."""

    def call(self, function: Callable[..., Any], *arguments: Any, replies: bool = True) -> Self:
        """Starts a call, after any earlier ones. The child must be able to import the function."""
        with suppress(OSError):  # it has died, as `receive` will say
            self.pipe.send((function, arguments, replies))
        return self

    def receive(self) -> tuple[Kind, Any]:
        """Its next message. What a call raised is raised here, and so is `WorkerDied`."""
        output = self.sources[0]
        if output in wait(self.sources) and (text := os.read(output.fileno(), 1 << 16)):
            return "printed", text.decode(errors="replace").splitlines()
        try:
            kind, value = self.pipe.recv()
        except (EOFError, OSError):
            raise WorkerDied(how_it_ended(self._process.wait())) from None
        if kind == "raised":
            raise value
        return kind, value

    def result(self, printed: Callable[[str], None] = echo, patience: float | None = None) -> Any:
        """The value of the next call to end. It may be silent for `patience` seconds."""
        while wait(self.sources, patience):
            kind, value = self.receive()
            if kind == "returned":
                return value
            for line in value if kind == "printed" else ():
                printed(line)
        raise TimeoutError

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def confine_to(self, cores: Iterable[int]) -> None:
        with suppress(OSError, psutil.Error):  # it has ended
            for thread in psutil.Process(self._process.pid).threads():
                os.sched_setaffinity(thread.id, cores)

    def stop(self) -> None:
        """A run that it is training is saved first."""
        self._process.terminate()

    def close(self) -> None:
        with self._process, self.pipe:
            self._process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


def with_the_usual_allocator(function: Callable[..., Any], *arguments: Any) -> Any:
    """The function's value, from another process if this one's allocator would slow its threads."""
    if not allocator.has_one_arena:
        return function(*arguments)
    with Child(keeps_memory=False) as child:
        return child.call(function, *arguments).result()


def how_it_ended(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory"
    if status < 0:
        return f"died of {signal.strsignal(-status)}"
    return f"ended with exit status {status}"


# The child's side.

_parent: Connection


def tell(value: Any, kind: Kind = "told") -> None:
    """Sends the parent news of the call that is being made."""
    _parent.send((kind, value))


def _serve(parent: int, keeps_memory: bool) -> None:
    global _parent
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # outside of training there is nothing to save
    if keeps_memory:
        allocator.keep_freed_memory()
    _parent, sys.stdout = Connection(os.dup(0)), sys.stderr  # which holds no line back
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or a debugger would wait for ever
    while _parent.poll(None):
        try:
            function, arguments, replies = _parent.recv()
            value = function(*arguments)
            if replies:
                tell(value, "returned")
        except Stopped as stop:
            signal.raise_signal(stop.signal)
        except UserError as error:
            tell(error, "raised")
        except Exception:
            failure = f"A call failed in another process:\n{traceback.format_exc()}"
            tell(RuntimeError(failure), "raised")


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)
