"""One launch: what its supervisor and its hosts must agree on."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from launch.tpu.hardware import Hardware


@dataclass(frozen=True)
class Job:
    slice_name: str
    """The user's name with a random ending, so that a launch can only ever delete its own slice."""
    zone: str
    project: str
    hardware: Hardware
    create_flags: list[str]
    studies: list[str]
    out: str
    independent: bool
    deadline: float
    idle_seconds: int
    poll_seconds: float

    @property
    def name(self) -> str:
        return self.slice_name.rpartition("-")[0]

    @property
    def records(self) -> str:
        """The bucket folder for logs and exit statuses, which outlive the slice."""
        return f"{self.out}/_launch/{self.slice_name}"

    def write(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def read(cls, folder: Path) -> "Job":
        fields = json.loads((folder / "job.json").read_text())
        return cls(**fields | {"hardware": Hardware(**fields["hardware"])})
