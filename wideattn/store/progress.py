"""A run's progress.json: how far it is and how fast it goes, for other processes to read.

Timings stand here alone, so that a resumed run's other files equal those of an unbroken one.
"""

import os
import socket
import time
from pathlib import Path

import psutil
from pydantic import BaseModel

from wideattn.store import storage
from wideattn.store.run_folder import RunFolder
from wideattn.system.errors import UserError

# A training process writes every few seconds, even while it compiles. Clocks differ a little.
SILENCE_SECONDS = 120


class Progress(BaseModel):
    machine: str
    pid: int
    written: float
    """In seconds since the epoch."""
    ended: bool = False
    step: int = 0
    steps: int = 0
    """Those of the whole run."""
    validation: float | None = None
    """The best score so far."""
    step_seconds: float | None = None
    """The mean since the first step, with validations and checkpoints, and at last the test."""
    speed: str = ""
    """Tokens a second and the share of the chips' peak, as far as each is known."""

    @property
    def is_live(self) -> bool:
        """Whether a process trains it. Trying the lock could turn a starting `compare` away."""
        if self.ended or time.time() - self.written > SILENCE_SECONDS:
            return False
        if self.machine != this_machine():
            return True
        try:
            return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return psutil.pid_exists(self.pid)  # another user's process may be hidden


def this_machine() -> str:
    """Containers may share a host name, and yet not see each other's processes."""
    namespace = Path("/proc/self/ns/pid")
    if namespace.exists():
        return f"{socket.gethostname()} {namespace.readlink()}"
    return socket.gethostname()


def begun(steps: int) -> Progress:
    return Progress(machine=this_machine(), pid=os.getpid(), written=time.time(), steps=steps)


def write(folder: RunFolder, progress: Progress) -> None:
    now = progress.model_copy(update={"written": time.time()})
    storage.write(folder.progress_file, now.model_dump_json() + "\n")


def read(folder: RunFolder) -> Progress | None:
    """The run's progress, or None if it is absent or damaged, since no result depends on it."""
    if not folder.progress_file.exists():
        return None
    try:
        with storage.reading(folder.progress_file) as file:
            return Progress.model_validate_json(file.read())
    except UserError:
        return None
