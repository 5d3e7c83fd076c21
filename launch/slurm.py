"""Slurm: one job over many nodes, or an array over a study's runs."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from launch import commands, options, preflight, studies
from launch.commands import Command, say
from wideattn.config.order import inseparable
from wideattn.config.sweep import expand
from wideattn.system.errors import UserError

JOB_SCRIPT = Path(__file__).with_name("slurm_job.sh")
PROGRESS_SCRIPT = Path(__file__).with_name("progress.py")
SECONDS_TO_SAVE = 120
# Many clusters give a job one core, and a few GB, however many GPUs it has.
CORES_A_TASK, GB_A_TASK = 4, 32


@dataclass(frozen=True)
class Allocation:
    """What each job asks Slurm for."""

    nodes: int
    gpus: int
    minutes: int
    requeues: int
    flags: list[str]
    python: str

    @property
    def platform(self) -> str:
        return "gpu" if self.gpus else "cpu"

    def machines(self) -> preflight.Machines:
        tasks = self.nodes * (self.gpus or 1)
        devices: int | None = tasks if self.gpus else tasks * _cpu_devices()
        if any(flag.startswith(("--nodes", "-N", "--ntasks", "-n")) for flag in self.flags):
            devices = None  # the user's flags come last, and so decide the size
        return preflight.Machines(self.platform, devices, tasks, self.python == sys.executable)

    def _resources(self) -> Command:
        """Slurm refuses two ways of asking for one thing, so ours gives way to the user's."""
        wanted = {
            f"--cpus-per-task={CORES_A_TASK}": ("--cpus-per-", "-c"),
            f"--mem={GB_A_TASK * (self.gpus or 1)}G": ("--mem=", "--mem-per-"),
        }
        return [
            ours for ours, own in wanted.items() if not any(f.startswith(own) for f in self.flags)
        ]

    def sbatch(
        self, name: str, records: Path, out: str, shards: int = 0, after: str | None = None
    ) -> Command:
        file, folder = str(studies.study_file(records, name)), studies.results_folder(out, name)
        log = str(records / name).replace("%", "%%") + ("-%A_%a.log" if shards else "-%j.log")
        return [
            "sbatch",
            "--parsable",
            f"--job-name=wideattn-{name}",
            f"--nodes={self.nodes}",
            # JAX expects a task a GPU, each seeing all the node's GPUs: so no --gpus-per-task.
            f"--ntasks-per-node={self.gpus or 1}",
            *([f"--gres=gpu:{self.gpus}"] if self.gpus else []),
            *self._resources(),
            f"--time={self.minutes}",
            f"--signal=TERM@{SECONDS_TO_SAVE}",
            "--requeue",
            "--open-mode=append",
            f"--output={log}",
            *([f"--array=0-{shards - 1}"] if shards else []),
            # Not afterok: a study with a failed run still gets its report.
            *([f"--dependency=afterany:{after}"] if after else []),
            *self.flags,
            str(JOB_SCRIPT),
            str(self.requeues),
            str(shards),
            *(self.python, str(PROGRESS_SCRIPT), file, folder),
            *commands.compare(self.python, file, folder, self.platform),
        ]


def _cpu_devices() -> int:
    """A task has one, unless the environment that it inherits from here simulates more."""
    flag = re.search(r"host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(os.environ.get("JAX_NUM_CPU_DEVICES") or (flag[1] if flag else 1))


def submit(
    names: options.Studies,
    out: options.Out = "results",
    overrides: options.Overrides = None,
    nodes: Annotated[int, typer.Option(min=1, help="Nodes in a job's mesh.")] = 1,
    gpus: Annotated[int, typer.Option(min=0, help="GPUs a node; 0 trains on CPUs.")] = 1,
    array: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Split the runs over N jobs.")
    ] = None,
    # Slurm may send its warning a minute early, so a shorter job would never train.
    minutes: Annotated[int, typer.Option(min=4, help="A job's time limit.")] = 240,
    requeues: Annotated[
        int, typer.Option(min=0, help="Times that a job may queue itself again.")
    ] = 10,
    flags: Annotated[
        list[str] | None,
        typer.Option("--sbatch", metavar="FLAG", help="As in --sbatch=--partition=gpu."),
    ] = None,
    python: options.Python = sys.executable,
    dry_run: options.DryRun = False,
) -> None:
    """Submit studies to Slurm, each as its own job or array.

    There is one task a GPU, with 4 cores and 32 GB unless --sbatch asks for others. After an
    array, a last job trains what is left and reports. --sbatch can be repeated, and comes after
    the launcher's own flags.
    """
    queue, records = studies.load(names, overrides), studies.records_folder(out)
    allocation = Allocation(nodes, gpus, minutes, requeues, flags or [], python)
    for flag in allocation.flags:
        if not flag.startswith("-"):  # sbatch would take it for the script
            raise UserError(f'--sbatch takes one whole flag, as in --partition=gpu, not "{flag}".')
    preflight.check(queue, allocation.machines(), out)
    for path in preflight.missing_data(queue):
        say(f'warning: data.path = "{path}" does not exist here. Every node must have it.')
    if not dry_run:
        commands.require("sbatch", "Run this on the cluster's login node, or add --dry-run.")
        studies.freeze(queue, records)
    submitted: list[str] = []

    def send(command: Command) -> str:
        if dry_run:
            print(commands.as_text(command))
            return "ARRAY_JOB_ID"
        submitted.append(commands.output_of(command).strip().partition(";")[0])
        return submitted[-1]

    try:
        for name, study in queue.items():
            shards = min(array or 0, len(inseparable(expand(study))))
            array_job = send(allocation.sbatch(name, records, out, shards)) if shards else None
            send(allocation.sbatch(name, records, out, after=array_job))
    finally:
        if submitted:  # also when a later job was refused
            say(f"Submitted; logs go to {records}\nTo cancel: scancel {' '.join(submitted[::-1])}")
