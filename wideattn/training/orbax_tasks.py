"""Orbax reads or writes all arrays at once, and closes its event loop at the first that fails.

TensorStore would then report each of the others to the closed loop, with a traceback that says
"Event loop is closed". Orbax has no option for this, so its one way into a loop is wrapped.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from orbax.checkpoint._src import asyncio_utils

_PATIENCE_S = 30
_run_sync = asyncio_utils.run_sync


def leave_none_behind() -> None:
    asyncio_utils.run_sync = lambda work: _run_sync(_ending_its_tasks(work))


async def _ending_its_tasks(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except Exception:
        # Cancelling would still race with TensorStore's threads. The loop is this call's own.
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                while others := asyncio.all_tasks() - {asyncio.current_task()}:
                    await asyncio.gather(*others, return_exceptions=True)
        raise
