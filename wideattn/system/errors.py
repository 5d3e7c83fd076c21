"""The ways in which work ends early."""


class UserError(ValueError):
    """A mistake in what the user gave. The message names it and says what would work."""

    def __init__(self, message: str, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass
        """The fault is a bucket's or a server's, so the same command may well succeed."""


class WriteFailed(UserError):
    """A file could not be written. Unlike bad input, that can strike one host alone."""


class InUse(UserError):
    """Another process holds a folder's lock."""


class RunFailed(Exception):
    """One run cannot finish. The study records the reason and goes on."""


class Diverged(RunFailed):
    """The loss stopped being finite. The same settings would do so again."""


class DoesNotFit(RunFailed):
    """A program needs more memory than the device has."""


class NoTeacher(RunFailed):
    """A student's teacher has failed, or has not finished."""


class WorkerDied(RuntimeError):
    """A process ended in the middle of its work. The same command may well succeed."""


class Stopped(BaseException):
    """A signal asked the process to stop. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal: int) -> None:
        self.signal = signal


# The exit status after a crash: the study did not finish, and the same command may well succeed.
TRY_AGAIN = 75
