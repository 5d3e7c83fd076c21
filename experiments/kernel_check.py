"""Holds this machine's attention kernel to plain attention, with mixed lengths and gradients."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

from wideattn.config.loading import load_study
from wideattn.config.sweep import expand
from wideattn.model.attention import kernels
from wideattn.model.context import Context
from wideattn.model.dropout import Noise
from wideattn.study.models import programs_for

LENGTHS = np.array([1001, 700, 129, 1])
TOLERANCE = 0.03  # of the largest value; bfloat16 has 8 bits


def error(platform: str, causal: bool, kernel: str) -> tuple[str, float]:
    settings = {"mesh.platform": platform, "mesh.data": 1, "model.dtype": "bfloat16"}
    settings |= {"model.kernel": kernel, "model.causal": causal, "model.pool": "mean"}
    programs = programs_for(expand(load_study("imdb-byte", settings))[0])
    a, valid = programs.architecture, np.arange(LENGTHS[0]) < LENGTHS[:, None]
    rows = valid[:, None, :, None]
    drawn = np.random.default_rng(0).normal(size=(4, len(LENGTHS), 2, LENGTHS[0], a.head_dim))
    *qkv, cotangent = jnp.asarray(drawn / 2, a.dtype)

    def tested(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        context = Context(jnp.asarray(valid), Noise(), programs.layout)
        return kernels.softmax_attention(q, k, v, context, a).astype(jnp.float32)

    def plain(*qkv: jax.Array) -> jax.Array:
        q, k, v = (x.astype(jnp.float32) for x in qkv)
        allowed = valid[:, None, None] & (np.tri(LENGTHS[0], dtype=bool) | (not causal))
        with jax.default_matmul_precision("highest"):
            return jax.nn.softmax(q @ k.mT, where=allowed) @ v

    results = []
    for attend in (tested, plain):
        out, pull_back = jax.vjp(jax.jit(attend), *qkv)
        gradients = pull_back((cotangent * rows).astype(jnp.float32))
        results.append(np.array([out * rows, *gradients], np.float32))
    each = np.abs(results[0] - results[1]).max((1, 2, 3, 4)) / np.abs(results[1]).max((1, 2, 3, 4))
    return kernels.used(a, training=False), float(each.max())


def main(platform: str = "auto") -> None:
    failed = False
    for kernel in ("auto", "blocked"):
        for causal in (False, True):
            name, found = error(platform, causal, kernel)
            failed |= not (close := found < TOLERANCE)
            print(f"{'ok    ' if close else 'FAILED'}  {name}, {causal = }: error {found:.1e}")
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
