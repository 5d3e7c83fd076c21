"""What made a result: the code that trained it, and the versions of its libraries."""

import platform
from collections.abc import Iterable
from importlib import metadata

from wideattn.config.sweep import Run
from wideattn.system import plugins
from wideattn.system.commit import commit
from wideattn.system.hashing import definitions_hash

Code = dict[str, str]
"""By name, the version of wideattn, and a hash of each of the user's own modules."""


def versions() -> dict[str, str]:
    names = ("wideattn", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in names}


def code_of(run: Run) -> Code:
    """The code that would train the run now."""
    version = f"{metadata.version('wideattn')}+{commit()}".removesuffix("+")
    return {"wideattn": version} | _own_modules(run)


def _own_modules(run: Run) -> Code:
    """Those that are here, since a report may be rebuilt far from them."""
    return {
        name.partition(":")[0]: definitions_hash(sources)
        for name in sorted(run.own_code.values())
        if (sources := plugins.sources(name)) is not None
    }


def edited_modules(run: Run, recorded: Iterable[Code]) -> list[str]:
    """The user's own modules that have changed since they trained the run."""
    now = _own_modules(run)
    return sorted({name for code in recorded for name in now if code.get(name) != now[name]})
