"""A small deep model's measured peak of memory against length, and what a causal mask saves.

python experiments/long_inputs.py OUT.csv
"""

import sys

from wideattn.system.allocator import keep_freed_memory

keep_freed_memory()  # as the command does; before any thread starts, or peaks are too low

import jax
import numpy as np
import pandas as pd

import wideattn
from wideattn.config.sweep import expand
from wideattn.model.attention import kernels
from wideattn.model.execution import Context
from wideattn.parallel import compiler
from wideattn.profiling import hardware, latency, peak
from wideattn.profiling.calls import Case
from wideattn.training.spec import resolve

LENGTHS = (2048, 4096, 8192, 16_384, 32_768)
MODEL = {"shapes": ["4x1"], "train.batch": 1}
OPTIONS = compiler.options("cpu", width=512)


def peaks() -> pd.DataFrame:
    run = expand(wideattn.load_study("imdb-byte-small", MODEL))[0]
    cases = [Case(run, mode, 1, n, True) for mode in ("inference", "training") for n in LENGTHS]
    table = pd.DataFrame({"measure": f"peak of {c.mode}, MB", "length": c.length} for c in cases)
    table["value"] = [peak.here(case, case.programs()) for case in cases]
    return table.assign(ratio=table.value / table.groupby("measure").value.shift())


def causal_mask(n: int = 4096) -> pd.DataFrame:
    config = resolve(expand(wideattn.load_study("imdb-byte"))[0]).architecture
    x = jax.numpy.asarray(np.random.default_rng(0).normal(size=(1, 4, n, 64)), "float32")
    calls = {}
    for causal in (False, True):
        masked = config.model_copy(update={"causal": causal})

        def attend(x: jax.Array, masked=masked) -> jax.Array:  # noqa: ANN001
            return kernels.softmax_attention(x / 8, x, x, Context(np.ones((1, n), bool)), masked)

        name = "causal" if causal else "bidirectional"
        calls["forward", name] = jax.jit(attend, compiler_options=OPTIONS)
        calls["with gradient", name] = jax.jit(
            jax.grad(lambda x, f=attend: f(x).sum()), compiler_options=OPTIONS
        )
    times = latency.interleaved("Timing", [lambda f=f: f(x) for f in calls.values()], 20, 30)
    ms = dict(zip(calls, np.median(times, 1), strict=True))
    return pd.DataFrame(
        {"measure": f"{name} attention, {kind}, ms", "length": n, "value": value}
        | {"ratio": value / ms[kind, "bidirectional"]}
        for (kind, name), value in ms.items()
    )


if __name__ == "__main__":
    table = pd.concat([peaks(), causal_mask()]).round(2)
    machine = {"device": hardware.here(), "software": hardware.software()}
    table.assign(**machine).to_csv(sys.argv[1], index=False)
    print(table.to_string(index=False), *machine.values(), sep="\n")
