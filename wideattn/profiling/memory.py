"""Memory on one device, from the compiler's figures, and whether it is there."""

import itertools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil

from wideattn.model.decoding import has_cache
from wideattn.parallel import hosts
from wideattn.parallel.sharded import Program
from wideattn.system.errors import DoesNotFit
from wideattn.training.programs import Programs

_OWN_GROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = ("memory.max", "memory.limit_in_bytes")


class Memory(NamedTuple):
    """Bytes on one device."""

    weights: int
    optimiser: int
    activations: int
    """All that a program needs while it runs; in training, gradients too."""

    @property
    def total(self) -> int:
        return sum(self)

    def in_megabytes(self) -> dict[str, float]:
        sizes = self._asdict() | {"memory": self.total}
        return {f"{name}_mb": round(size / 1e6, 3) for name, size in sizes.items()}


def needed(programs: Programs, program: Program, training: bool) -> Memory:
    analysis = program.compile().memory_analysis()
    assert analysis is not None
    if not training:
        return Memory(_bytes(programs.inference.abstract_frozen), 0, analysis.temp_size_in_bytes)
    state = programs.training.abstract_state
    return Memory(_bytes(state.weights), _bytes(state.optimiser), analysis.temp_size_in_bytes)


def of_cache(programs: Programs, batch: int) -> int:
    config = programs.architecture
    return _bytes(programs.decoding.abstract_text(batch, config.length, has_cache(config)).caches)


def _bytes(tree: Any) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


def available(programs: Programs) -> float:
    if programs.spec.memory_gb:
        return programs.spec.memory_gb * 1e9
    devices = programs.layout.mesh.local_devices
    reported = (devices[0].memory_stats() or {}).get("bytes_limit")
    on_host = min([psutil.virtual_memory().total, *_cgroup_limits(), *_slurm_limits()])
    return min(hosts.gather(reported or on_host / len(devices)))


def free_on_host() -> int:
    """The bytes free for this process, under any limit of a container or a Slurm job."""
    held = psutil.Process().memory_info().rss
    limits = [*_cgroup_limits(), *_slurm_limits()]
    return min([psutil.virtual_memory().available, *(limit - held for limit in limits)])


def _cgroup_limits() -> Iterator[int]:
    """The limits of this process's control group and those above it, in both versions."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group, name in itertools.product((own, *own.parents), _LIMIT_FILES):
            file = _CGROUPS / controller / group / name
            if file.exists() and (text := file.read_text().strip()).isdecimal():
                yield int(text)


def _slurm_limits() -> Iterator[int]:
    """Slurm may watch a job's memory without a control group. It counts in MiB, and 0 is all."""
    a_node, a_core, cores = (
        int(os.getenv(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if limit := a_node or a_core * cores:
        yield limit * 2**20


def peak_of(device: Any) -> int:
    """The most that an accelerator has held in this process, in bytes. A CPU reports 0."""
    counters = device.memory_stats() or {}
    # A TPU counts a program's activations as reserved, and only its arrays as in use.
    return counters.get("peak_bytes_in_use", 0) + counters.get("peak_bytes_reserved", 0)


def check(size: int, programs: Programs, advice: str = "") -> None:
    if size > (limit := available(programs)):
        raise DoesNotFit(
            f"does not fit: needs {size / 1e9:.3g} GB a device, and there are {limit / 1e9:.3g} GB"
            + advice
        )


def of_a_run(programs: Programs, one_step: bool = False) -> int:
    """A run holds its best weights, and any teacher's, beside what a step needs."""
    program = programs.training.step if one_step else programs.training.program
    step = needed(programs, program(programs.architecture.length), training=True)
    return step.total + step.weights + _bytes(programs.training.abstract_teacher)


@contextmanager
def exhaustion_as_failure() -> Iterator[None]:
    """The TPU compiler refuses what cannot fit, and a GPU can run out despite the estimate."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        # Making an array raises a ValueError, and a program that runs out raises JAX's own.
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        reason = str(error).partition("\n")[0] or "out of memory"
        raise DoesNotFit(f"does not fit: {reason}") from None
