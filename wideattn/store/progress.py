"""A run's progress.json: how far it is and how fast it goes, for other processes to read.

Timings stand here alone, so that a resumed run's other files equal those of an unbroken one.
"""

import os
import socket
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from pydantic import BaseModel

from wideattn.store import storage
from wideattn.store.run_folder import RunFolder
from wideattn.system.errors import UserError

# A training process writes every few seconds, even while it compiles. Clocks differ a little.
SILENCE_SECONDS = 120


class Workload(NamedTuple):
    """The work in one run of a model."""

    steps: int
    step_flops: int
    step_tokens: int | None = None
    """Only a language model has it, since its batches hold no padding."""
    peak_flops: float | None = None
    """Of all the mesh's chips together, a second, where that is known."""

    def speed(self, step_seconds: float | None) -> str:
        """Tokens a second and the share of the peak, as far as each is known."""
        parts = []
        if step_seconds and self.step_tokens:
            parts.append(f"{self.step_tokens / step_seconds:,.0f} tokens/s")
        if step_seconds and self.peak_flops:
            parts.append(f"{self.step_flops / step_seconds / self.peak_flops:.0%} of peak")
        return ", ".join(parts)


class Progress(BaseModel):
    machine: str
    pid: int
    written: float
    """In seconds since the epoch."""
    ended: bool = False
    step: int = 0
    validation: float | None = None
    """The best score so far."""
    startup_seconds: float | None = None
    """Until the first step was taken, most of it compiling."""
    step_seconds: float | None = None
    """The mean since then, with validations and checkpoints."""
    seconds: float | None = None
    """From the first step to the result, if the run was trained in one go."""
    workloads: dict[str, Workload] = {}
    """By `model_name`, for every model that the process trains: a reader has no JAX to count."""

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


def begun(workloads: dict[str, Workload]) -> Progress:
    return Progress(
        machine=this_machine(), pid=os.getpid(), written=time.time(), workloads=workloads
    )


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
