"""Calls that each need a fresh process. They share one import of their module, which is slow."""

import multiprocessing
import os
import pickle
import queue
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from wideattn import processes
from wideattn.console import say


class Failure(NamedTuple):
    reason: str


def each_afresh(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    at_once: int = 1,
    environment: Mapping[str, str] = {},
) -> Iterator[Any]:
    """The function's value for each item, or a `Failure`."""
    if not items:
        return
    events: processes.Events = queue.SimpleQueue()
    # Through a child, since multiprocessing would run a user's script again.
    child = processes.Child(events, environment)
    try:
        calls = [pickle.dumps((function, item)) for item in items]
        child.call(_fork_each, function.__module__, calls, at_once)
        left = len(items)
        while left:
            _, kind, value = events.get()
            if kind == "told":
                left -= 1
                yield value
            elif kind == "printed":
                say(value)
            elif kind == "ended":
                yield from [Failure(f"its process {processes.how_it_ended(value)}")] * left
                return
    finally:
        child.close()


def _fork_each(module: str, calls: list[bytes], at_once: int) -> None:
    context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload([module])

    def in_a_fork(call: bytes) -> Any:
        reader, writer = context.Pipe(duplex=False)
        fork = context.Process(target=_make, args=(call, writer))
        fork.start()
        writer.close()
        try:
            return reader.recv()
        except EOFError:
            fork.join()
            return Failure(f"its process {processes.how_it_ended(fork.exitcode)}")
        finally:
            fork.join()

    with ThreadPoolExecutor(at_once) as threads:
        for value in threads.map(in_a_fork, calls):
            processes.tell(value)


def _make(call: bytes, writer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # without a traceback
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        function, item = pickle.loads(call)
        writer.send(function(item))
    except Exception as error:
        writer.send(Failure(str(error) or repr(error)))
    os._exit(0)  # JAX is slow to shut down


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    wait([parent.sentinel])
    os._exit(1)
