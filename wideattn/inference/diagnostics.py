"""How alike a model's tokens become, layer by layer."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wideattn.model.attention.base import Stream
from wideattn.model.weights import Blueprint, Weights
from wideattn.parallel import compiler
from wideattn.parallel.layout import MeshLayout

EXAMPLES = 4
# It computes every row, which a run with the fast readout never does, so its length is bounded.
_LONGEST = 1024

Tokens = Int[np.ndarray, "examples *pair length"]
ByLayer = dict[str, list[float]]


Correlation = dict[str, Float[Array, " *layers"]]


def correlation(x: Stream, valid: Bool[Array, "batch n"]) -> Correlation:
    """Means over examples, from the matrix of the tokens' correlations, which is never formed.

    The rank is the participation ratio of that matrix's eigenvalues: (Σλ)² / Σλ².
    """
    x = x.astype(jnp.float32)
    unit = jnp.where(valid[..., None], x, 0) * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-30)
    trace, count = (unit**2).sum((1, 2)), valid.sum(1)
    found = {
        "correlation": ((unit.sum(1) ** 2).sum(-1) - trace) / (count * (count - 1.0)),
        "rank": trace**2 / ((unit.mT @ unit) ** 2).sum((1, 2)),
    }
    return {name: values.mean(where=count > 1) for name, values in found.items()}


def token_correlation(
    blueprint: Blueprint, layout: MeshLayout
) -> Callable[[Weights, Tokens], ByLayer]:
    """A function that says how alike the tokens of a few examples are, layer by layer."""

    width = blueprint.architecture.width
    options = compiler.options(layout.device.platform, width, runs_often=False)

    @jax.jit(out_shardings=layout.sharding(), compiler_options=options)
    def on_device(weights: Weights, tokens: Array) -> Correlation:
        """After the embedding, and after each application of a block."""
        backbone = blueprint.model(weights).backbone
        ids, context = backbone.begin(tokens.reshape(-1, tokens.shape[-1]))
        observe = partial(correlation, valid=context.valid)
        last, earlier = backbone.layers(backbone.embed(ids, context), context, observe=observe)
        return jax.tree.map(jnp.append, earlier, observe(last))

    def measure(weights: Weights, tokens: Tokens) -> ByLayer:
        parts = layout.sizes.data * layout.sizes.fsdp
        count = parts * math.ceil(EXAMPLES / parts)
        own = tokens[layout.own_rows(count) % len(tokens), ..., :_LONGEST]
        found = on_device(weights, layout.put(own, count))
        return {name: np.asarray(x, float).round(4).tolist() for name, x in found.items()}

    return measure
