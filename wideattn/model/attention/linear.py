"""Scores as products of features, so that sums over keys come first (arXiv 2006.16236)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wideattn.model.attention import windows
from wideattn.model.attention.base import (
    Attention,
    Heads,
    Row,
    Stream,
    for_each_query,
    without_padding,
)
from wideattn.model.execution import Context

EPSILON = 1e-6
_CAUSAL_BLOCK = 64

Features = Float[Array, "batch heads n features"]


class Linear(Attention):
    """No weights are ever formed, so there is no attention dropout."""

    can_be_causal = True

    def features(self, q: Heads, k: Heads, context: Context) -> tuple[Features, Features]:
        return jax.nn.elu(q) + 1, jax.nn.elu(k) + 1

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        """Sums over a long input need float32."""
        q, k = self.features(q.astype(jnp.float32), k.astype(jnp.float32), context)
        k = without_padding(k, context)
        # A column of ones makes the normaliser one more value.
        values = jnp.concatenate([v, jnp.ones_like(v[..., :1])], -1).astype(jnp.float32)
        sums = _causal_sums(q, k, values) if self.architecture.causal else q @ (k.mT @ values)
        return (sums[..., :-1] / (sums[..., -1:] + EPSILON)).astype(v.dtype)

    def first_row(self, z: Stream, context: Context) -> Row:
        """One query has a weight for each key, and Wv can wait until after the sum."""
        heads = self.architecture.heads
        q, k = self.queries_of(z[:, :1]), for_each_query(self.keys_of(z), heads)
        q, k = self.features(q.astype(jnp.float32), k.astype(jnp.float32), context)
        weights = (q @ without_padding(k, context).mT)[:, :, 0]
        weights /= weights.sum(-1, keepdims=True) + EPSILON
        pooled = jnp.einsum("bhn,bne->bhe", weights.astype(z.dtype), z)
        value = for_each_query(self.value[...], heads, axis=0).astype(z.dtype)
        return self.merge_heads(jnp.einsum("bhe,hde->bhd", pooled, value)[:, :, None])


def _causal_sums(q: Features, k: Features, v: Array) -> Array:
    """Plain attention within a block, and a running sum over the blocks before it."""
    n = q.shape[2]
    q, k, v = (windows.in_blocks(x, _CAUSAL_BLOCK) for x in (q, k, v))
    before = jnp.cumulative_sum(k.mT @ v, axis=2, include_initial=True)[:, :, :-1]
    return windows.in_sequence(q @ before + jnp.tril(q @ k.mT) @ v, n)
