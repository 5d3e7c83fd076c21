"""Orbax reads or writes all arrays at once, and closes its event loop at the first that fails.

TensorStore would then report each of the others to the closed loop, with a traceback that says
"Event loop is closed". Orbax has no option for this, so we wrap the function that runs the loop.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from orbax.checkpoint._src import asyncio_utils

_PATIENCE_S = 30
_run_sync = asyncio_utils.run_sync


def leave_none_behind() -> None:
    asyncio_utils.run_sync = lambda coro, **options: _run_sync(_ending_its_tasks(coro), **options)


async def _ending_its_tasks(coro: Coroutine[Any, Any, Any]) -> Any:
    earlier = asyncio.all_tasks()  # this one, and in a notebook perhaps the notebook's own
    try:
        return await coro
    except Exception:
        # Cancelling races with TensorStore's threads, so it is only the last resort.
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                while others := asyncio.all_tasks() - earlier:
                    await asyncio.gather(*others, return_exceptions=True)
        raise
