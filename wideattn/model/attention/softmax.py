"""Softmax attention over every position (Vaswani et al., arXiv 1706.03762)."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import (
    Attention,
    Heads,
    Row,
    Stream,
    masked_softmax,
    projection_size,
    scaled,
    to_heads,
)
from wideattn.model.attention.kernels import softmax_attention
from wideattn.model.context import Context
from wideattn.model.embedding import rotated
from wideattn.model.layers import project


class Softmax(Attention):
    """Other types extend it for its first row, which needs neither keys nor values."""

    can_be_causal = True
    first_row_is_softmax = True

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        a = self.architecture
        q, k = (rotated(q), rotated(k)) if a.positions == "rotary" else (q, k)
        return softmax_attention(scaled(q) * a.score_scale, k, v, context, a)

    def first_row(self, z: Stream, context: Context) -> Row:
        """Wk is folded into the query, and Wv applied after the sum."""
        weights = self.first_weights(self.first_scores(z), context).astype(z.dtype)
        return self.read(jnp.einsum("bhn,bne->bhe", weights, z))

    def of_first_row(self, name: str) -> nnx.Param:
        """The projection "query", "key" or "value" that row 0 uses."""
        return getattr(self, name)

    def probe(self, first: Row) -> Float[Array, "batch heads width"]:
        """The vector whose product with a position's input is that position's score."""
        return project("bhd,hde->bhe", self._first_query(first), self.of_first_row("key"))

    def _first_query(self, first: Row) -> Float[Array, "batch heads head_dim"]:
        query = to_heads(first, self.of_first_row("query"))[:, :, 0]
        return scaled(query) * self.architecture.score_scale

    def first_scores(self, z: Stream) -> Float[Array, "batch heads n"]:
        if self.architecture.positions == "rotary":  # each key turns its own way, so none folds
            keys = rotated(to_heads(z, self.key))
            return jnp.einsum("bhd,bhnd->bhn", self._first_query(z[:, :1]), keys)
        return jnp.einsum("bhe,bne->bhn", self.probe(z[:, :1]), z)

    def first_weights(self, scores: Float[Array, "batch heads n"], context: Context) -> Array:
        weights = masked_softmax(scores, context.valid[:, None])
        return context.noise.drop(weights[:, :, None], self.architecture.attention_dropout)[:, :, 0]

    def read(self, pooled: Float[Array, "batch heads width"]) -> Row:
        value = self.of_first_row("value")
        return self.merge_heads(project("bhe,hde->bhd", pooled, value)[:, :, None])

    @classmethod
    def parameters(cls, a: Architecture) -> int:
        return 4 * projection_size(a)

    @classmethod
    def scores(cls, a: Architecture, n: int) -> int:
        """How many one head computes, masked ones included."""
        return n * (n + 1) // 2 if a.causal else n * n

    @classmethod
    def multiply_adds(cls, a: Architecture, n: int) -> int:
        return 4 * n * projection_size(a) + 2 * cls.scores(a, n) * a.heads * a.head_dim

    @classmethod
    def first_row_multiply_adds(cls, a: Architecture, n: int) -> int:
        if a.positions == "rotary":
            return (3 + n) * projection_size(a) + n * a.heads * (a.head_dim + a.width)
        return 4 * projection_size(a) + 2 * n * a.width * a.heads
