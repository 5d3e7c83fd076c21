"""How alike a model's tokens become, layer by layer."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from wideattn.model.attention.base import Stream
from wideattn.model.backbone import Backbone

Correlation = dict[str, Float[Array, " *layers"]]


def token_correlation(x: Stream, valid: Bool[Array, "batch n"]) -> Correlation:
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


def by_layer(backbone: Backbone, tokens: Int[Array, "batch *pair length"]) -> Correlation:
    """After the embedding, and after each application of a block."""
    ids, context = backbone.begin(tokens.reshape(-1, tokens.shape[-1]))
    measure = partial(token_correlation, valid=context.valid)
    last, earlier = backbone.layers(backbone.embed(ids, context), context, observe=measure)
    return jax.tree.map(jnp.append, earlier, measure(last))
