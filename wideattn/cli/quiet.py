"""A save that fails gets one message. Orbax's threads would add a traceback for every array."""

import logging
import sys


def silence_abandoned_writes() -> None:
    for name in ("absl", "asyncio"):  # what they log of a save is raised as well
        logging.getLogger(name).addFilter(lambda record: record.levelno != logging.ERROR)
    sys.unraisablehook = _unless_abandoned


def _unless_abandoned(unraisable: "sys.UnraisableHookArgs") -> None:
    # Orbax closes its event loop at the first failed write, while TensorStore has others in hand.
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
