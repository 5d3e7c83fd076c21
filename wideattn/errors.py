"""The ways in which work ends early."""


class UserError(ValueError):
    """A mistake in what the user gave. The message names it and says what would work."""


class RunFailed(Exception):
    """One run cannot finish. The study records the reason and goes on."""


class Diverged(RunFailed):
    """The loss stopped being finite. The same settings would do so again."""


class DoesNotFit(RunFailed):
    """A program needs more memory than the device has."""


class Stopped(BaseException):
    """A signal asked the process to stop. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal: int) -> None:
        self.signal = signal
