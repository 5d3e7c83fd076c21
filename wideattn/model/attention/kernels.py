"""Softmax attention through a kernel, which runs on each device's own examples and heads."""

from functools import partial

import jax.numpy as jnp

from wideattn.model.architecture import Architecture
from wideattn.model.attention import blocked, fused
from wideattn.model.attention.base import Heads, for_each_query
from wideattn.model.execution import Context

# A tile's side, and the scores computed at a time: about what a CPU core's cache holds, or enough
# to fill an accelerator.
_CPU_TILES, _ACCELERATOR_TILES = (512, 2**18), (2048, 2**26)
FUSED = {"gpu": "cudnn", "tpu": "splash"}
COUNTED = "counted"
"""The kernel that is traced to count FLOPs, and never run."""


def softmax_attention(
    q: Heads, k: Heads, v: Heads, context: Context, config: Architecture, scale: float = 1
) -> Heads:
    """Attention whose scores are the products of `q` and `k`, times `scale`."""
    kernel, platform = context.execution.kernel, context.execution.platform
    if context.noise.drops(config.dropout_in_kernel) and kernel != COUNTED:
        kernel = "blocked"
    # A fused kernel takes keys that several heads share, unless each head drops its own.
    if kernel not in FUSED.values() or context.noise.drops(config.attention_dropout):
        k, v = (for_each_query(x, q.shape[1]) for x in (k, v))
    if kernel == COUNTED:
        return _counted(q, v, config.causal)
    heads = ("batch", "heads")
    inputs = [heads, heads, heads, ("batch",)]
    by_head = context.noise.along(jnp.arange(q.shape[1]))
    if config.shared_attention_dropout:
        # Dropping a key for every query is dropping its value: (A ⊙ m) V = A (m ⊙ V).
        # The mask is query 0's, so the fast readout drops the same keys.
        v = by_head.at(0).drop(v, config.attention_dropout, whole_rows=True)
    if kernel == "blocked":
        tiles = _CPU_TILES if platform == "cpu" else _ACCELERATOR_TILES
        options = blocked.Options(config.causal, config.dropout_in_kernel, *tiles)
        sharded = context.layout.on_shards(
            partial(blocked.attend, options), [*inputs, heads], heads
        )
        return sharded(q * scale, k, v, context.valid, by_head)
    # Off its own platform a kernel's stand-in runs, which only tests ask for.
    native = kernel == FUSED.get(platform)
    attend = partial(getattr(fused, kernel), scale=scale, causal=config.causal, native=native)
    return context.layout.on_shards(attend, inputs, heads)(q, k, v, context.valid)


def _counted(q: Heads, v: Heads, causal: bool) -> Heads:
    """One product with the multiply-adds that attention needs, where a kernel fills up tiles."""
    n = q.shape[2]
    pairs = n * (n + 1) // 2 if causal else n * n
    terms = jnp.zeros((len(q), q.shape[1], pairs, q.shape[3] + v.shape[3]))
    return v + jnp.tensordot(terms, terms, terms.ndim)
