"""How many runs train side by side on this machine, and what each of them gets."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import joblib
import numpy as np

from wideattn.config.schema import Study
from wideattn.config.sweep import Run, distinct_models
from wideattn.model.attention import traits_of
from wideattn.parallel import mesh
from wideattn.parallel.sizes import Sizes
from wideattn.profiling import estimates, memory
from wideattn.study.plan import Plan
from wideattn.system import plugins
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


def check(jobs: int | None, runs: Sequence[Run]) -> None:
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise UserError(f"jobs must be a whole number from 1, not {jobs!r}.")
    if jobs and jobs > 1 and (obstacle := _obstacle(jobs, runs)):
        raise UserError(f"--jobs {jobs} cannot work here: {obstacle}.")


def workers(jobs: int | None, runs: Sequence[Run], plan: Plan) -> list[WorkerSpec]:
    """The workers for these runs, or none if this process should train them itself."""
    if len(runs) < 2:
        return []
    count = min(jobs or _suitable(runs, plan), len(runs))
    if count < 2:
        return []
    devices = _devices(runs)
    if devices[0].platform == "gpu":
        return [WorkerSpec({"CUDA_VISIBLE_DEVICES": gpu}, []) for gpu in _gpus(devices)[:count]]
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    environment = {"JAX_PLATFORMS": "cpu"}
    # XLA splits a product's sums by its number of threads. So that a worker rounds as this process
    # would, it keeps that number, though it has fewer cores.
    if cores and not {"PJRT_NPROC", "NPROC"} & os.environ.keys():
        environment["PJRT_NPROC"] = str(len(cores))
    # Under a container's quota the cores are shared with others, and none is ours to choose.
    if not count <= len(cores) <= joblib.cpu_count():
        cores = []
    return [WorkerSpec(environment, share.tolist()) for share in np.array_split(cores, count)]


def as_a_worker_sees_it(study: Study, jobs: int | None) -> Study:
    """The study as a worker sees it: with a GPU each, `mesh.data = -1` means that one GPU."""
    if jobs and jobs > 1 and mesh.devices_of(study.mesh.platform)[0].platform == "gpu":
        return study.model_copy(update={"mesh": study.mesh.model_copy(update={"data": 1})})
    return study


def _devices(runs: Sequence[Run]) -> list[Any]:
    return mesh.devices_of(runs[0].study.mesh.platform)


def _gpus(devices: list[Any]) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible:
        return [visible.split(",")[device.local_hardware_id].strip() for device in devices]
    return [str(device.local_hardware_id) for device in devices]


def _obstacle(jobs: int, runs: Sequence[Run]) -> str | None:
    devices = _devices(runs)
    if len({device.process_index for device in devices}) > 1:
        return "hosts that share a mesh train one run at a time; give each a --shard instead"
    if devices[0].platform == "tpu":
        return "one process holds all of a host's TPU chips"
    if devices[0].platform == "gpu" and jobs > len(devices):
        return f"each job needs a GPU of its own, and there are {len(devices)}"
    for run in distinct_models(list(runs)):
        asked = (getattr(run.study.mesh, axis) for axis in Sizes._fields)
        if devices[0].platform == "gpu" and max(asked) > 1:
            return f"each job has one GPU, and the mesh of {run.shape} needs more"
        for name in run.own_code.values():
            if not plugins.is_importable(name):
                return (
                    f"another process cannot import {name} as this one has it; "
                    "put it in a module of its own, and reload that after an edit"
                )
    return None


def _suitable(runs: Sequence[Run], plan: Plan) -> int:
    devices, models = _devices(runs), distinct_models(list(runs))
    if devices[0].platform != "cpu" or _obstacle(2, runs):
        return 1
    if any(run.own_code for run in models):  # a script may have changed it since importing it
        return 1
    if any(plan[run].spec.sizes.devices > 1 for run in models):  # a mesh uses the cores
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
