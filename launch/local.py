"""The GPUs of this machine, as one mesh or as an independent worker each."""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from launch import commands, options, preflight, studies
from launch.commands import Command, say
from wideattn.config.order import inseparable
from wideattn.config.sweep import expand
from wideattn.system.errors import UserError


@dataclass(frozen=True)
class Worker:
    command: Command
    gpus: list[str]
    log: Path | None = None
    """Without one, the worker writes to the terminal."""

    @property
    def environment(self) -> dict[str, str]:
        # CUDA's own order is fastest first, which need not be nvidia-smi's.
        order = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        return {"CUDA_DEVICE_ORDER": order, "CUDA_VISIBLE_DEVICES": ",".join(self.gpus)}

    def __str__(self) -> str:
        text = commands.as_text(self.command, self.environment)
        return f"{text} >{shlex.quote(str(self.log))} 2>&1 &" if self.log else text


def run(
    names: options.Studies,
    out: options.Out = "results",
    overrides: options.Overrides = None,
    gpus: Annotated[
        str | None, typer.Option(metavar="0,1", help="By default all that are visible.")
    ] = None,
    independent: Annotated[
        bool, typer.Option("--independent", help="Give each GPU its own share of the runs.")
    ] = False,
    python: options.Python = sys.executable,
    dry_run: options.DryRun = False,
) -> None:
    """Run studies on this machine's GPUs, one study after another."""
    queue, devices = studies.load(names, overrides), _devices(gpus)
    in_a_mesh = 1 if independent else len(devices)
    machines = preflight.Machines("gpu", in_a_mesh, same_packages=python == sys.executable)
    preflight.check(queue, machines, out)
    if missing := preflight.missing_data(queue):
        raise UserError(f'data.path = "{missing[0]}" does not exist.')
    records = studies.records_folder(out)
    stages: list[list[Worker]] = []
    for name, study in queue.items():
        file, folder = studies.study_file(records, name), studies.results_folder(out, name)
        command = commands.compare(python, str(file), folder, "gpu")
        if independent:
            stages.append(
                _shards(command, devices[: len(inseparable(expand(study)))], records / name)
            )
        # After shards, this profiles on the kind of mesh that trained, and reports.
        stages.append([Worker(command, devices[:1] if independent else devices)])

    if dry_run:
        for stage in stages:
            print(*stage, *["wait"] * bool(stage[0].log), sep="\n")
        return
    commands.require(python, "Give --python an interpreter that has wideattn.")
    studies.freeze(queue, records)
    statuses = [status for stage in stages for status in _run_together(stage)]
    raise typer.Exit(2 if 2 in statuses else int(any(statuses)))


def _devices(chosen: str | None) -> list[str]:
    listed = chosen if chosen is not None else os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        commands.require("nvidia-smi", "Name the GPUs, as in --gpus 0,1.")
        query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
        listed = ",".join(commands.output_of(query).split())
    devices = [device.strip() for device in listed.split(",")]
    if not all(devices) or len(set(devices)) < len(devices):
        raise UserError(f'"{listed}" is not a list of distinct GPUs, as in --gpus 0,1.')
    return devices


def _shards(command: Command, devices: list[str], log_stem: Path) -> list[Worker]:
    return [
        Worker([*command, "--shard", f"{i}/{len(devices)}"], [gpu], Path(f"{log_stem}-{i}.log"))
        for i, gpu in enumerate(devices)
    ]


def _run_together(workers: list[Worker]) -> list[int]:
    processes: list[subprocess.Popen[bytes]] = []
    with ExitStack() as logs:
        try:
            for worker in workers:
                log = logs.enter_context(worker.log.open("ab")) if worker.log else None
                environment = os.environ | worker.environment
                # In its own session, a worker hears of Ctrl-C or a hang-up once: as SIGTERM below.
                process = subprocess.Popen(
                    worker.command, env=environment, stdout=log, stderr=log, start_new_session=True
                )
                processes.append(process)
                if worker.log:
                    say(f"GPU {worker.gpus[0]} writes to {worker.log}")
            for worker, process in zip(workers, processes, strict=True):
                if process.wait() and worker.log:
                    say(f"Exit status {process.returncode}; see {worker.log}")
        finally:
            for process in processes:
                process.terminate()  # wideattn saves, then exits
            statuses = [process.wait() for process in processes]
    return statuses
