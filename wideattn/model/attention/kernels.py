"""Softmax attention on each device's own examples and heads."""

from functools import partial

import jax.numpy as jnp

from wideattn.model.architecture import Architecture
from wideattn.model.attention import blocked
from wideattn.model.attention.base import Heads
from wideattn.model.context import Context

# Scores computed at a time: about what a CPU core's cache holds.
TILE = 2**18


def softmax_attention(q: Heads, k: Heads, v: Heads, context: Context, a: Architecture) -> Heads:
    """`q` is already scaled."""
    heads = ("batch", "heads")
    kernel = partial(blocked.attend, blocked.Options(a.causal, a.attention_dropout, TILE))
    sharded = context.layout.on_shards(kernel, [heads, heads, heads, ("batch",), heads], heads)
    return sharded(q, k, v, context.valid, context.noise.along(jnp.arange(q.shape[1])))
