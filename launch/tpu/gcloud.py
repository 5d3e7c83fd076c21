"""Every gcloud command that the launcher runs, and how to read the answers."""

import json
from pathlib import Path

from launch.commands import Command, Failed
from launch.tpu.job import Job


def _tpus(job: Job, *arguments: str) -> Command:
    where = [f"--zone={job.zone}", f"--project={job.project}"]
    return ["gcloud", "compute", "tpus", *arguments, *where, "--quiet"]


# Renting.


def create(job: Job, startup_script: Path) -> Command:
    return _tpus(
        job,
        "queued-resources",
        "create",
        job.slice_name,
        f"--node-id={job.slice_name}",
        f"--accelerator-type={job.hardware.accelerator_type}",
        f"--runtime-version={job.hardware.runtime}",
        f"--metadata-from-file=startup-script={startup_script}",
        *job.create_flags,
    )


def delete(job: Job) -> Command:
    return _tpus(job, "queued-resources", "delete", job.slice_name, "--force")


def delete_nothing(job: Job) -> Command:
    """The API checks the right before the name, so NOT_FOUND says that the caller may delete."""
    return _tpus(job, "queued-resources", "delete", f"{job.slice_name}-absent", "--force")


def list_slices(job: Job) -> Command:
    """With `describe`, a slice that is gone would look much like a network that is down."""
    return _tpus(job, "queued-resources", "list", "--format=json")


def from_a_host(command: Command) -> Command:
    """A host's image may have a gcloud before 467.0.0, which has queued resources only in alpha."""
    return ["bash", "-c", 'gcloud "$@" || gcloud alpha "$@"', *command]  # "gcloud" becomes $0


def states(listing: str) -> dict[str, str]:
    """Each slice's state, from the output of `list_slices`."""
    try:
        return {one["name"].rpartition("/")[2]: _state(one["state"]) for one in json.loads(listing)}
    except (ValueError, KeyError) as error:
        raise Failed(f"Cannot read gcloud's list of slices: {error!r}") from None


def _state(state: dict[str, str]) -> str:
    # A slice that someone is deleting passes through the states of a preempted one.
    if state["state"].startswith("SUSPEND") and state.get("stateInitiator") == "USER":
        return "DELETING"
    return state["state"]


# Reaching the hosts.


def ssh(job: Job, script: str, host: int | str = "all") -> Command:
    return _tpus(job, "tpu-vm", "ssh", job.slice_name, f"--worker={host}", f"--command={script}")


def scp(job: Job, file: Path) -> Command:
    return _tpus(job, "tpu-vm", "scp", str(file), f"{job.slice_name}:{file.name}", "--worker=all")


# The bucket.


def upload(job: Job, file: Path, record: str) -> Command:
    return ["gcloud", "storage", "cp", str(file), f"{job.records}/{record}"]


def read(job: Job, records: str) -> Command:
    """Prints the records that match a wildcard, and fails if there are none."""
    return ["gcloud", "storage", "cat", f"{job.records}/{records}"]


def download(job: Job, study: str, to: Path, checkpoints: bool) -> Command:
    skip = [] if checkpoints else ["--exclude=.*/checkpoints/.*"]
    return ["gcloud", "storage", "rsync", f"{job.out}/{study}", str(to), "--recursive", *skip]
