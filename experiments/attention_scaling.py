"""Time and memory of one attention layer against length, for every type, interleaved in one run."""

import sys
from collections.abc import Callable
from typing import Any

from wideattn.system.allocator import keep_freed_memory

keep_freed_memory()  # as the command does; before any thread starts, or peaks are too low

import jax
import numpy as np
import pandas as pd
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.attention import TYPES
from wideattn.model.execution import Context
from wideattn.parallel import compiler
from wideattn.profiling import hardware, latency, peak

LENGTHS = (1024, 2048, 4096, 8192, 16384)
SIZE = {"layers": 1, "heads": 2, "width": 128, "head_dim": 64, "dtype": "float32"}


def compiled(name: str, n: int) -> Callable[[], Any]:
    """A forward pass on one example."""
    a = Architecture(
        **SIZE, attention=name, length=n - 1, vocabulary=2, classes=2, classifier_dim=2
    )
    module = nnx.jit(lambda: TYPES[name](a, nnx.Rngs(0)))()
    z = np.random.default_rng(0).normal(size=(1, n, a.width)).astype(np.float32)
    graph, state = nnx.split(module)
    inputs = jax.device_put((state, z, np.ones((1, n), bool)))

    def forward(state: Any, z: jax.Array, valid: jax.Array) -> jax.Array:
        return nnx.merge(graph, state)(z, Context(valid))

    options = compiler.options(jax.default_backend(), z.shape[-1])
    program = jax.jit(forward).lower(*inputs).compile(options)
    return lambda: program(*inputs)


def main(out: str) -> None:
    table = pd.DataFrame([(name, n) for name in TYPES for n in LENGTHS], columns=["type", "length"])
    calls = list(map(compiled, table.type, table.length))
    table["mb"] = [peak.growth(call) / 1e6 for call in calls]
    table["ms"] = np.median(latency.interleaved("Timing", calls, 15, 120), 1)
    table.round(2).assign(device=hardware.here()).to_csv(out, index=False)
    for measure in ("ms", "mb"):
        wide = table.pivot(index="type", columns="length", values=measure).loc[list(TYPES)]
        doublings = wide.to_numpy()[:, 1:] / wide.to_numpy()[:, :-1]
        wide["mean doubling"], wide["worst"] = doublings.prod(1) ** 0.25, doublings.max(1)
        print(f"{measure}\n{wide.round(2).to_string()}\n")
    print(f"{hardware.here()}; {hardware.software()}")


if __name__ == "__main__":
    main(sys.argv[1])
