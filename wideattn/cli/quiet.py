"""A save that fails gets one message. Orbax's threads would each log it too, with a traceback."""

import logging


def silence_repeated_errors() -> None:
    logging.getLogger("absl").addFilter(lambda record: record.levelno != logging.ERROR)
