"""What the user's machine keeps of a launch, so that any later command can take it up."""

import os
import shlex
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import platformdirs

from launch import studies
from launch.tpu import gcloud, project
from launch.tpu.job import Job
from wideattn.system import commit
from wideattn.system.errors import UserError

POLLS_TO_SAVE = 6  # how long after the deadline the guard leaves the workers to save


@dataclass(frozen=True)
class Session:
    folder: Path

    @classmethod
    def named(cls, name: str) -> "Session":
        home = os.environ.get("WIDEATTN_LAUNCH_HOME") or platformdirs.user_state_dir("wideattn")
        return cls(Path(home).absolute() / "tpu" / name)

    @property
    def exists(self) -> bool:
        return (self.folder / "job.json").exists()

    @property
    def bundle(self) -> Path:
        """The code and studies as they were at launch. Every attempt installs the same."""
        return self.folder / "wideattn.tar.gz"

    @property
    def startup_script(self) -> Path:
        return self.folder / "startup.sh"

    @property
    def cancelled(self) -> Path:
        """Exists once the user has deleted the slice, so that no supervisor asks for another."""
        return self.folder / "cancelled"

    def job(self) -> Job:
        if not self.exists:
            known = sorted(file.parent.name for file in self.folder.parent.glob("*/job.json"))
            raise UserError(
                f'This machine has no launch named "{self.folder.name}". '
                f"It has: {', '.join(known) or 'none'}."
            )
        return Job.read(self.folder)

    def begin(self, job: Job, queue: studies.Queue) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        studies.freeze(queue, self.folder / "studies")
        job.write(self.folder)
        self.startup_script.write_text(_startup_script(job))
        with tarfile.open(self.bundle, "w:gz", compresslevel=1) as bundle:
            for name, path in project.shipped().items():
                bundle.add(path, name, filter=_only_source)
            (file := self.folder / commit.FILE).write_text(commit.commit())  # the hosts get no .git
            bundle.add(file, f"wideattn/{commit.FILE}")
            for name in ("job.json", "studies"):
                bundle.add(self.folder / name, name)

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = filelock.FileLock(f"{self.folder}.lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UserError(f'Another process is watching "{self.folder.name}".') from None
        except OSError as error:
            raise UserError(f"Cannot write {self.folder.parent}: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    # An attempt is one slice, from its request to its loss.

    @property
    def attempt(self) -> int:
        return len(list(self.folder.glob("attempt-*")))

    def next_attempt(self) -> None:
        (self.folder / f"attempt-{self.attempt + 1}").mkdir()

    @property
    def started(self) -> Path:
        """Exists once this attempt's workers are running."""
        return self.folder / f"attempt-{self.attempt}" / "started"


def _startup_script(job: Job) -> str:
    """guard.sh with its arguments written in, since a startup script is given none."""
    shebang, body = Path(__file__).with_name("guard.sh").read_text().split("\n", 1)
    deadline = round(job.deadline + POLLS_TO_SAVE * job.poll_seconds)
    delete = gcloud.from_a_host(gcloud.delete(job))
    arguments = [*map(str, (deadline, job.idle_seconds, job.poll_seconds)), *delete]
    return f"{shebang}\nset -- {shlex.join(arguments)}\n{body}"


def _only_source(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if entry.name.endswith(("__pycache__", project.IN_A_WHEEL)) else entry
