"""Installing, starting and stopping the workers over ssh. Nothing here rents or deletes."""

import contextlib
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launch.commands import Command, Failed, output_of, with_retries
from launch.tpu import gcloud, worker
from launch.tpu.job import Job

FOLDER = "wideattn-launch"  # in each host's home
INSTALL_SECONDS = 1200


def _in_folder(job: Job, command: Command, host: int | str = "all") -> Command:
    return gcloud.ssh(job, f"cd {FOLDER} && {shlex.join(command)}", host)


def install_commands(job: Job, bundle: Path) -> list[Command]:
    return [
        gcloud.scp(job, bundle),
        gcloud.ssh(job, f"mkdir -p {FOLDER} && tar -xzf {shlex.quote(bundle.name)} -C {FOLDER}"),
        _in_folder(job, ["bash", "launch/tpu/install.sh"]),
        # Hosts that cannot write to the bucket could not even say so.
        _in_folder(job, gcloud.upload(job, Path("job.json"), "job.json"), host=0),
    ]


def access_command(job: Job) -> Command:
    """It prints NOT_FOUND if a host may delete slices, and fails only if ssh does."""
    attempt = shlex.join(gcloud.from_a_host(gcloud.delete_nothing(job)))
    script = f"PATH=$PATH:/snap/bin {attempt} 2>&1 || true"
    return gcloud.ssh(job, script, host=0)


def start_commands(job: Job, attempt: int) -> list[Command]:
    return [
        _in_folder(job, [*worker.PROGRAM, "start", str(attempt), str(host)], host)
        for host in range(job.hardware.hosts)
    ]


def stop_command(job: Job) -> Command:
    return _in_folder(job, [*worker.PROGRAM, "stop"])


def deploy(job: Job, bundle: Path, attempt: int) -> None:
    for command in install_commands(job, bundle):
        with_retries(command, job.poll_seconds, INSTALL_SECONDS)
    # Together, because the first host of a mesh waits only minutes for the last.
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda c: with_retries(c, job.poll_seconds), start_commands(job, attempt)))


def stop(job: Job) -> None:
    """Lets the workers save. Hosts that do not answer must not hold up a deletion."""
    with contextlib.suppress(Failed):
        output_of(stop_command(job), timeout=150)
