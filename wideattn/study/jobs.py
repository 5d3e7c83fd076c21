"""How many runs train side by side on this machine, and what each of them gets."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import joblib
import numpy as np

from wideattn.config.schema import Study
from wideattn.config.sweep import Run, distinct_models
from wideattn.model.attention import traits_of
from wideattn.parallel import machines, mesh
from wideattn.parallel.sizes import Machine, Sizes
from wideattn.profiling import estimates, memory
from wideattn.study.plan import Plan
from wideattn.system.errors import UserError
from wideattn.training.spec import RunSpec

# Less than this is done in about the time that a worker takes to start.
_LEAST_FLOPS = 2e10
_BYTES_OF_A_PROCESS = 10**9


class WorkerSpec(NamedTuple):
    """A worker's share of the machine."""

    environment: dict[str, str]
    cores: list[int]
    """Empty for all of them."""


def share_of(machine: Machine, jobs: int | None, runs: Sequence[Run]) -> Machine:
    """What one run gets of the machine. An axis of -1 in its mesh takes no more than that."""
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise UserError(f"jobs must be a whole number from 1, not {jobs!r}.")
    if not jobs or jobs == 1:
        return machine
    if obstacle := _obstacle(machine, jobs, runs):
        raise UserError(f"--jobs {jobs} cannot work here: {obstacle}.")
    return machine._replace(devices=1) if machine.platform == "gpu" else machine


def workers(jobs: int | None, study: Study, runs: Sequence[Run], plan: Plan) -> list[WorkerSpec]:
    """The workers for these runs, or none if this process should train them itself."""
    if not runs or jobs == 1:
        return []
    if plan.machine.platform == "cpu":
        return _on_cores(min(jobs or _suitable(runs, plan), len(runs)))
    if jobs:
        gpus = plan.machine.gpus[: min(jobs, len(runs))]
        return [WorkerSpec({"CUDA_VISIBLE_DEVICES": gpu}, []) for gpu in gpus]
    # Only a fresh process can measure a peak of memory, and it needs the accelerator to itself.
    wants_peaks = study.profile.enabled and study.profile.peak_memory
    if wants_peaks and machines.is_free() and not any(run.own_code for run in runs):
        return [WorkerSpec({}, [])]
    return []


def _on_cores(count: int) -> list[WorkerSpec]:
    if count < 2:
        return []
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    environment = dict(machines.CPU_ONLY)
    # XLA splits a product's sums by its number of threads. So that a worker rounds as this process
    # would, it keeps that number, though it has fewer cores.
    if cores and not {"PJRT_NPROC", "NPROC"} & os.environ.keys():
        environment["PJRT_NPROC"] = str(len(cores))
    # Under a container's quota the cores are shared with others, and none is ours to choose.
    if not count <= len(cores) <= joblib.cpu_count():
        cores = []
    return [WorkerSpec(environment, share.tolist()) for share in np.array_split(cores, count)]


def _obstacle(machine: Machine, jobs: int, runs: Sequence[Run]) -> str | None:
    models = distinct_models(list(runs))
    if machine.spans_hosts:
        return "hosts that share a mesh train one run at a time; give each a --shard instead"
    if machine.platform == "tpu":
        return "one process holds all of a host's TPU chips"
    if machine.platform == "gpu":
        if jobs > machine.devices:
            return f"each job needs a GPU of its own, and there are {machine.devices}"
        if not machines.is_free() and any(map(memory.peak_of, mesh.devices_of("gpu"))):
            return "this process holds a GPU's memory already; use a fresh one, or the command"
        for run in models:
            if max(getattr(run.study.mesh, axis) for axis in Sizes._fields) > 1:
                return f"each job has one GPU, and the mesh of {run.shape} needs more"
    if name := machines.unimportable(models):
        return (
            f"another process cannot import {name} as this one has it; "
            "put it in a module of its own, and reload that after an edit"
        )
    return None


def _suitable(runs: Sequence[Run], plan: Plan) -> int:
    models = distinct_models(list(runs))
    if any(run.own_code for run in models):  # a script may have changed it since importing it
        return 1
    specs = [plan[run].spec for run in models]
    if any(spec.sizes.devices > 1 or spec.source for spec in specs):  # these use all the cores
        return 1
    if sum(plan[run].spec.train.steps * plan[run].step_flops for run in runs) < _LEAST_FLOPS:
        return 1
    needed = _BYTES_OF_A_PROCESS + max(_bytes(plan[run].spec) for run in models)
    return min(joblib.cpu_count(), int(memory.free_on_host() // needed))


def _bytes(spec: RunSpec) -> float:
    """A run's memory: twice the formula's, since a killed worker costs more than an idle core."""
    config, train, size = spec.architecture, spec.train, estimates.memory(spec)
    if not traits_of(config).is_softmax:  # which alone is sure not to keep its scores
        heads = train.batch // train.accumulate * config.inputs * config.heads * len(config.order)
        size += 4 * heads * config.longest**2
    return 2 * size
