"""Softmax attention that never holds batch x heads x n x n scores."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import MASKED, Heads
from wideattn.model.context import Context
from wideattn.model.dropout import Noise

# Scores computed at a time: about what a CPU core's cache holds.
TILE = 2**18


def softmax_attention(q: Heads, k: Heads, v: Heads, context: Context, a: Architecture) -> Heads:
    """`q` is already scaled."""
    heads = ("batch", "heads")
    kernel = partial(_blocked, causal=a.causal, rate=a.attention_dropout)
    sharded = context.layout.on_shards(kernel, [heads, heads, heads, ("batch",), heads], heads)
    return sharded(q, k, v, context.valid, context.noise.along(jnp.arange(q.shape[1])))


def _blocked(
    q: Heads,
    k: Heads,
    v: Heads,
    valid: Bool[Array, "batch n"],
    noise: Noise,
    *,
    causal: bool,
    rate: float,
) -> Heads:
    """A few heads at a time, and recomputed for the gradient, so that scores stay in cache."""
    batch, heads, n, _ = q.shape

    def one_head(inputs: tuple[Array, Array, Array, Array, Noise]) -> Float[Array, "n head_dim"]:
        q, k, v, allowed, noise = inputs
        if causal:
            allowed = allowed & jnp.tri(n, dtype=bool)
        scores = jnp.where(allowed, jnp.matmul(q, k.T, preferred_element_type=jnp.float32), MASKED)
        weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
        summed = noise.drop(weights, rate).astype(v.dtype) @ v
        return (summed / weights.sum(-1, keepdims=True)).astype(v.dtype)

    inputs = (q, k, v, jnp.broadcast_to(valid[:, None], (batch, heads, n)), noise)
    flat = jax.tree.map(lambda x: x.reshape(batch * heads, *x.shape[2:]), inputs)
    group = max(g for g in range(1, max(TILE // n**2, 1) + 1) if batch * heads % g == 0)
    return jax.lax.map(jax.checkpoint(one_head), flat, batch_size=group).reshape(q.shape)
