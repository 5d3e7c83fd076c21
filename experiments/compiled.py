"""wideattn's training step beside a plain JAX one, both compiled for one H100 and neither run.

python experiments/compiled.py OUT.csv      # needs the extra "cuda-compiler"
"""

import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd
import plain_transformer as plain

import wideattn
from wideattn.config.sweep import expand
from wideattn.model import counts
from wideattn.parallel import compiler
from wideattn.profiling import described
from wideattn.profiling.chips import Cluster
from wideattn.profiling.forecast import Forecast, by_compiler
from wideattn.profiling.roofline import Roofline, roofline

TARGET = Cluster.parse("h100-1")
STEPS = [
    *(("imdb-byte-fused", {"shapes": [shape]}) for shape in ("6x8", "3x16", "2x24", "1x48")),
    ("imdb-byte-fused", {"shapes": ["6x8"], "model.fast_readout": False}),
    (
        "lm",
        {
            "depths": [16],
            "hold": "params",
            "model.qk_norm": False,
            "train.optimiser": "adamw",
            "train.clip": 0,
        },
    ),
]


def of_peer(ours: Forecast, device: Any) -> Roofline:
    """The better of XLA's default options and wideattn's."""
    config, batch = ours.spec.architecture, ours.run.study.train.batch

    def arguments() -> tuple[Any, ...]:
        weights, tokens = plain.initial(config), jnp.zeros((batch, config.length), jnp.int32)
        targets = tokens if config.causal else tokens[:, 0]
        return (weights, plain.OPTIMISER.init(weights)), tokens, targets, jax.random.key(0)

    sharding = jax.sharding.SingleDeviceSharding(device)
    step = jax.jit(partial(plain.step, config), in_shardings=sharding, donate_argnums=0)
    with described.cudnn_assumed():
        lowered = step.lower(*jax.eval_shape(arguments))
    needed = described.compiler_options(TARGET.chip)
    options = [needed, needed | compiler.options("gpu", config.width)]
    return min(roofline(lowered.compile(each).as_text(), TARGET.chip) for each in options)


def main(out: str) -> None:
    devices, rows = described.devices(TARGET), []
    if not devices:
        sys.exit('This needs the GPU compiler: pip install "wideattn[cuda-compiler]"')
    for preset, settings in STEPS:
        run = expand(wideattn.load_study(preset, settings))[0]
        ours = by_compiler(run, TARGET, devices)
        peer = of_peer(ours, devices[0])
        flops = counts.step_flops(ours.spec.architecture, run.study.train.batch)
        row = {
            "preset": preset,
            "shape": str(run.shape),
            "readout": "fast" if ours.spec.architecture.reads_one_row else "full",
            "bytes_moved": ours.bytes_moved,
            "kernels": ours.kernels,
            "least_step_ms": round(1e3 * ours.step_seconds, 3),
            "most_flops_utilisation": round(flops / ours.step_seconds / TARGET.chip.flops, 3),
            "peer_bytes_moved": peer.bytes_moved,
            "peer_kernels": peer.kernels,
            "peer_least_step_ms": round(1e3 * peer.least_seconds, 3),
            "source": f"compiled for an H100 by JAX {jax.__version__}, not run",
        }
        rows.append(row)
        print(*row.values(), flush=True)
        pd.DataFrame(rows).to_csv(out, index=False)


if __name__ == "__main__":
    main(sys.argv[1])
