"""Several processes that share one mesh. Host 0 decides and writes; all compute."""

import os
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from wideattn.system.console import console
from wideattn.system.errors import TRY_AGAIN, UserError, WriteFailed

T = TypeVar("T")

_SILENCE_SECONDS = 60


@contextmanager
def joined(place: tuple[int, int] | None, coordinator: str | None) -> Iterator[None]:
    """Joins as host I of N, or wherever JAX finds itself, which may ask a metadata service."""
    options: dict[str, Any] = {}
    if place:
        if not re.fullmatch(r".+:\d+", coordinator or ""):
            raise UserError("--hosts I/N needs --coordinator HOST:PORT, where host 0 listens.")
        options = {"process_id": place[0], "num_processes": place[1]}
        options["cluster_detection_method"] = "deactivate"
    if coordinator and coordinator.startswith(("127.", "localhost:")):
        options["coordinator_bind_address"] = coordinator
    try:
        jax.distributed.initialize(
            coordinator, heartbeat_timeout_seconds=_SILENCE_SECONDS, **options
        )
    except ValueError as error:
        raise UserError(
            f"JAX found no cluster ({error}) Give --hosts I/N and --coordinator HOST:PORT."
        ) from error
    try:
        console.quiet = not is_main()
        yield
    except Exception as error:
        if isinstance(error, UserError) and not isinstance(error, WriteFailed):
            raise  # on all hosts alike
        # An orderly exit would wait for the other hosts, which may be gone or waiting for us.
        console.quiet = False
        console.print_exception(max_frames=4, extra_lines=0)
        console.print("error: this host failed, or lost another. Run the same command to resume.")
        os._exit(TRY_AGAIN)


def count() -> int:
    """Asking JAX would start its backends, which a process on its own may want to leave alone."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_main() -> bool:
    return count() == 1 or jax.process_index() == 0


def on_each(function: Callable[[], T]) -> T:
    """Every host's own value. If one host refuses its input, all do."""
    if count() == 1:
        return function()
    value, refusal = None, None
    try:
        value = function()
    except UserError as error:
        refusal = error
    for refused in filter(None, gather(refusal)):
        raise refused
    return value  # type: ignore[return-value]


def on_main(function: Callable[[], T]) -> T:
    """Host 0's value, on every host."""
    return gather(on_each(lambda: function() if is_main() else None))[0]


def gather(value: Any) -> list[Any]:
    if count() == 1:
        return [value]
    data = pickle.dumps(value)
    longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
    # Few distinct sizes mean few compilations. Unpickling ignores the padding.
    padded = np.frombuffer(data.ljust(2 ** max(longest.bit_length(), 12)), np.uint8)
    return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]
