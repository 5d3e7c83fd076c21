"""JAX's settings in a script or a notebook, which hold in the processes that it starts too."""

import os
from typing import Any

import jax

from wideattn.system.cache_folder import cache_folder, replace_damaged_programs


def current() -> dict[str, Any]:
    """All but the platform, which each child's environment chooses."""
    plain = bool | int | float | str
    settings = {name: v for name, v in jax.config.values.items() if isinstance(v, plain)}
    settings.pop("jax_platforms", None)
    # Children share what they compile.
    settings.setdefault("jax_compilation_cache_dir", os.fspath(cache_folder() / "compiled"))
    return settings


def adopt(settings: dict[str, Any]) -> None:
    """Makes them this process's own. Call it before JAX looks for devices."""
    for name, value in settings.items():
        if jax.config.values.get(name, value) != value:
            jax.config.update(name, value)
    replace_damaged_programs(settings["jax_compilation_cache_dir"])
