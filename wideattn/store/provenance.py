"""What made a result: the code that trained it, and the versions of its libraries."""

import platform
from importlib import metadata

from wideattn.config.sweep import Run
from wideattn.system import plugins
from wideattn.system.hashing import definitions_hash, reachable_hash

LEARNING = (
    *("Architecture", "architecture", "Blueprint", "initial_state", "budget"),
    *("Trainer", "Training", "_Loop", "batches_for"),
)
"""These, and all that they use, decide what a run learns."""
# A run records the data's own fingerprints.
_OF_THE_DATA = ("load", "signature", "task_of", "transfer_set")
SAME_RESULTS = {"3c508fae03132912": "62f6040163cdf7f6"}
"""Today's hash of them, and the released one whose results they give, which runs then record."""


def versions() -> dict[str, str]:
    names = ("wideattn", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in names}


def learning_hash() -> str:
    return reachable_hash(*LEARNING, without=_OF_THE_DATA)


def code_hash(run: Run) -> str:
    """A hash of the code that would train the run now, and a part for each user's module."""
    today = learning_hash()
    parts = [SAME_RESULTS.get(today, today)]
    for name in sorted(run.own_code.values()):
        if (sources := plugins.sources(name)) is None:  # a report may be rebuilt far from it
            return parts[0]
        # The first rules did not hash a module's helpers.
        parts.append(definitions_hash(sources if run.study.data.rules > 1 else sources[:1]))
    return "+".join(dict.fromkeys(parts))
