"""Softmax attention over every position (Vaswani et al., arXiv 1706.03762)."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Attention, Heads, Row, Stream, masked_softmax, to_heads
from wideattn.model.attention.kernels import softmax_attention
from wideattn.model.context import Context
from wideattn.model.layers import project


class Softmax(Attention):
    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        return softmax_attention(q * q.shape[-1] ** -0.5, k, v, context, self.architecture)

    def first_row(self, z: Stream, context: Context) -> Row:
        """Forms no keys or values: Wk is folded into the query, and Wv applied after the sum."""
        scores = jnp.einsum("bhe,bne->bhn", self.probe(z[:, :1]), z)
        weights = self.first_weights(scores, context).astype(z.dtype)
        return self.read(jnp.einsum("bhn,bne->bhe", weights, z))

    def probe(self, first: Row) -> Float[Array, "batch heads width"]:
        """The vector whose product with a position's input is that position's score."""
        q = to_heads(first, self.query)[:, :, 0]
        return project("bhd,ehd->bhe", q * q.shape[-1] ** -0.5, self.key)

    def first_weights(self, scores: Float[Array, "batch heads n"], context: Context) -> Array:
        weights = masked_softmax(scores, context.valid[:, None])
        return context.noise.drop(weights[:, :, None], self.architecture.attention_dropout)[:, :, 0]

    def read(self, pooled: Float[Array, "batch heads width"]) -> Row:
        return self.merge_heads(project("bhe,ehd->bhd", pooled, self.value)[:, :, None])

    @classmethod
    def multiply_adds(cls, a: Architecture, n: int) -> int:
        keys = (n + 1) / 2 if a.causal else n
        return round(n * (cls.parameters(a) + 2 * keys * a.heads * a.head_dim))

    @classmethod
    def first_row_multiply_adds(cls, a: Architecture, n: int) -> int:
        return cls.parameters(a) + 2 * n * a.width * a.heads
