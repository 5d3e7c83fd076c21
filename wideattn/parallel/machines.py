"""Using this machine through other processes.

Only one process can hold a TPU, and the first array on a GPU takes 75% of its memory. So a process
that hands out work starts no backend of JAX's: even to see the devices, it asks a child.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized

from wideattn.config.sweep import Run
from wideattn.parallel import mesh
from wideattn.parallel.sizes import Machine
from wideattn.system import allocator, plugins
from wideattn.system.cache_folder import cache_folder, replace_damaged_programs
from wideattn.system.processes import Child

CPU_ONLY = {"JAX_PLATFORMS": "cpu"}


def is_free() -> bool:
    """Whether there may be an accelerator here, which this process has left to its children."""
    has_only_cpus = allocator.computes_on_cpu(jax.config.values["jax_platforms"])
    return not (has_only_cpus or backends_are_initialized() or jax.distributed.is_initialized())


def here(platform: str) -> Machine:
    if not is_free():
        return _described(platform)
    with child({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}) as asked:
        return asked.call(_described, platform).result()


def _described(platform: str) -> Machine:
    return Machine.of(mesh.devices_of(platform))


def unimportable(runs: Iterable[Run]) -> str | None:
    """A part of the user's own that a child would not get as this process has it."""
    names = (name for run in runs for name in run.own_code.values())
    return next((name for name in names if not plugins.is_importable(name)), None)


def child(environment: Mapping[str, str] = {}) -> Child:
    """A process with the settings that a script or a notebook has given JAX in this one."""
    plain = bool | int | float | str
    settings = {name: v for name, v in jax.config.values.items() if isinstance(v, plain)}
    # Children share what they compile.
    settings.setdefault("jax_compilation_cache_dir", os.fspath(cache_folder() / "compiled"))
    platforms = {"JAX_PLATFORMS": str(settings.pop("jax_platforms", ""))}
    return Child(platforms | dict(environment)).call(_adopt, settings, replies=False)


def _adopt(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        if jax.config.values.get(name, value) != value:
            jax.config.update(name, value)
    replace_damaged_programs(settings["jax_compilation_cache_dir"])
