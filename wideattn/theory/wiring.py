"""Setting a Transformer's weights by hand, in terms of named channels of its stream.

The blocks are the package's "unshaped" ones: softmax attention and a ReLU MLP, with no norm.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from wideattn.model.architecture import Architecture
from wideattn.model.settings.blocks import ShapedConfig
from wideattn.model.settings.definition import LoopConfig
from wideattn.model.weights import Blueprint, Weights

Reads = Float[np.ndarray, "count width"]
"""Linear functions of the stream, a row each. The same rows can be written along."""

# The stream keeps sqrt(1 - gamma²), which is then exactly 1 in float32.
_GAMMA = 2.0**-14
# A score that is 1 behind gets the weight exp(-128), which is 0 in float32: hard attention.
_SHARPNESS = 128


def channels(**sizes: int) -> dict[str, Reads]:
    """With the channel "one", always 1, and "zero", always 0."""
    sizes |= {"one": 1, "zero": 1}
    rows = np.eye(sum(sizes.values()) + sum(sizes.values()) % 2, dtype=np.float32)
    return dict(zip(sizes, np.split(rows, np.cumsum(list(sizes.values()))), strict=False))


class Units(NamedTuple):
    """Adds relu(reads · x) along `writes`."""

    reads: Reads
    writes: Reads


def linear(reads: Reads, writes: Reads) -> list[Units]:
    return [Units(reads, writes), Units(-reads, -writes)]


def threshold(reads: Reads, one: Reads, writes: Reads, gap: float = 1) -> list[Units]:
    """0 for a value up to 0, and 1 from `gap` on. It is flat around both, so errors die out."""
    return [Units(2 * reads / gap - 0.5 * one, writes), Units(2 * reads / gap - 1.5 * one, -writes)]


class Layer(NamedTuple):
    """One head averages `value` over the keys of the highest score, into `into`. Then the MLP."""

    query: Reads
    key: Reads
    value: Reads
    into: Reads
    mlp: list[Units]


class Construction(NamedTuple):
    architecture: Architecture
    weights: Weights

    def answers(
        self, tokens: Int[np.ndarray, "examples n"], loops: int
    ) -> Int[np.ndarray, "examples n"]:
        loop = self.architecture.loop.model_copy(update={"repeats": loops})
        blueprint = Blueprint(self.architecture.model_copy(update={"loop": loop}))

        @jax.jit
        def classes(weights: Weights, tokens: jax.Array) -> jax.Array:
            model = blueprint.model(weights)
            return jax.lax.map(lambda one: model(one[None])[0].argmax(-1), tokens)

        with jax.default_matmul_precision("highest"):  # an accelerator would round to fewer bits
            return np.asarray(classes(self.weights, tokens))


def assemble(
    c: dict[str, Reads],
    tokens: Float[np.ndarray, "vocabulary width"],
    positions: Float[np.ndarray, "length width"],
    layers: list[Layer],
    logits: Reads,
    causal: bool,
    loop: LoopConfig,
) -> Construction:
    mlps = [Units(*map(np.concatenate, zip(*layer.mlp, strict=True))) for layer in layers]
    head_dim = max(len(reads) for layer in layers for reads in layer[:4])
    width, mlp_dim = tokens.shape[1], max(len(mlp.reads) for mlp in mlps)

    def stacked(each: Sequence[Reads], rows: int) -> np.ndarray:
        return np.stack([np.pad(x, ((0, rows - len(x)), (0, 0))) for x in each])

    query, key, value, into = (
        stacked(each, head_dim)[:, None] for each in zip(*(one[:4] for one in layers), strict=True)
    )
    weights = {
        "embedding.tokens": tokens,
        "embedding.learned_positions": positions + c["one"],
        "blocks.attention.query": query * _SHARPNESS * math.sqrt(head_dim),
        "blocks.attention.key": key,
        "blocks.attention.value": value,
        "blocks.attention.output": into / _GAMMA,
        "blocks.mlp_in.kernel": stacked([mlp.reads for mlp in mlps], mlp_dim).mT,
        "blocks.mlp_in.bias": np.zeros((len(layers), mlp_dim)),
        # The block multiplies a plain ReLU by sqrt(2).
        "blocks.mlp_out.kernel": stacked([mlp.writes for mlp in mlps], mlp_dim) / _GAMMA / 2**0.5,
        "blocks.mlp_out.bias": np.zeros((len(layers), width)),
        "final_norm.scale": np.ones(width),
        "final_norm.bias": np.zeros(width),
        # Rows that sum to 0 ignore the mean that the final norm takes out.
        "logits.kernel": (logits - logits.sum(1, keepdims=True) * c["zero"]).T,
        "logits.bias": np.zeros(len(logits)),
    }
    architecture = Architecture(
        layers=len(layers),
        heads=1,
        width=width,
        head_dim=head_dim,
        mlp_dim=mlp_dim,
        vocabulary=len(tokens),
        length=len(positions),
        classes=len(logits),
        classifier_dim=1,
        block="unshaped",
        shaped=ShapedConfig(gamma=_GAMMA),
        positions="learned",
        pool="none",
        head="per-position",
        causal=causal,
        loop=loop,
        dtype="float32",
    )
    return Construction(architecture, {k: jnp.asarray(v, "float32") for k, v in weights.items()})
