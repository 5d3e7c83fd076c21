"""Softmax attention over every position (Vaswani et al., arXiv 1706.03762)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from wideattn.model.attention.base import (
    Attention,
    Heads,
    Places,
    Row,
    Stream,
    for_each_query,
    masked_softmax,
    scaled,
)
from wideattn.model.attention.kernels import softmax_attention
from wideattn.model.execution import Context

Position = Int[Array, " batch"]


class Cache(NamedTuple):
    """One layer's keys and values. Keys already carry their rotary positions."""

    keys: Heads
    values: Heads


class Softmax(Attention):
    """Plain attention, through the study's kernel. Its first row needs no keys or values."""

    can_be_causal = True
    first_row_is_softmax = True
    has_cache = True

    def score_scale(self) -> float:
        """A factor beside 1 / sqrt(head_dim)."""
        return 1

    def query_scale(self) -> float:
        config = self.architecture
        is_scaled = config.completep and not config.qk_norm
        if is_scaled and type(self) is Softmax:  # whatever `scale_every_attention` says
            return config.head_dim**-0.5
        return super().query_scale()

    def takes_shared_keys(self) -> bool:
        return type(self).attend is Softmax.attend

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        scale = q.shape[-1] ** -0.5 * self.score_scale()
        return softmax_attention(q, k, v, context, self.architecture, scale)

    def first_row(self, z: Stream, context: Context) -> Row:
        """Wk is folded into the query, and Wv applied after the sum."""
        weights = self.first_weights(self.first_scores(z), context).astype(z.dtype)
        return self.read(jnp.einsum("bhn,bne->bhe", weights, z))

    def of_first_row(self, name: str) -> nnx.Param:
        """The projection "query", "key" or "value" that row 0 uses."""
        return getattr(self, name)

    def _by_head(self, equation: str, x: Array, name: str) -> Array:
        """An einsum with each head's own key or value projection."""
        weight = for_each_query(self.of_first_row(name)[...], self.architecture.heads, axis=0)
        return jnp.einsum(equation, x, weight.astype(x.dtype))

    def probe(self, first: Row) -> Float[Array, "batch heads width"]:
        """The vector whose product with a position's input is that position's score."""
        return self._by_head("bhd,hde->bhe", self.first_query(first), "key")

    def first_query(self, first: Row) -> Float[Array, "batch heads head_dim"]:
        query = self.queries_of(first, weight=self.of_first_row("query"))[:, :, 0]
        return scaled(query) * self.score_scale()

    def first_scores(self, z: Stream) -> Float[Array, "batch heads n"]:
        if not self.architecture.keys_are_linear:
            keys = self.keys_of(z, weight=self.of_first_row("key"))
            keys = for_each_query(keys, self.architecture.heads)
            return jnp.einsum("bhd,bhnd->bhn", self.first_query(z[:, :1]), keys)
        return jnp.einsum("bhe,bne->bhn", self.probe(z[:, :1]), z)

    def first_weights(self, scores: Float[Array, "batch heads n"], context: Context) -> Array:
        weights = masked_softmax(scores, context.valid[:, None])
        return context.noise.drop(weights[:, :, None], self.architecture.attention_dropout)[:, :, 0]

    def read(self, pooled: Float[Array, "batch heads width"]) -> Row:
        return self.merge_heads(self._by_head("bhe,hde->bhd", pooled, "value")[:, :, None])

    def masked(self, z: Stream, places: Places, allowed: Bool[Array, "batch n n"]) -> Stream:
        """The output of rows that have any places, and may each attend to any of the others."""
        q = scaled(self.queries_of(z, places)) * self.score_scale()
        k, v = self.keys_of(z, places), self.values_of(z)
        batch, key_heads, n, head_dim = k.shape
        scores = jnp.einsum("bkqd,bknd->bkqn", q.reshape(batch, key_heads, -1, head_dim), k)
        weights = masked_softmax(scores.reshape(batch, -1, n, n), allowed[:, None])
        heads = jnp.einsum("bkqn,bknd->bkqd", weights.astype(z.dtype).reshape(scores.shape), v)
        return self.merge_heads(heads.reshape(q.shape))

    def cache_of(self, z: Stream) -> Cache:
        return Cache(self.keys_of(z), self.values_of(z))

    def next_row(self, z: Row, cache: Cache, position: Position) -> tuple[Row, Cache]:
        """The output at `position`, and the cache with that position in it."""
        batch, key_heads, n, head_dim = cache.keys.shape
        places = Places(position[:, None], n)
        query = scaled(self.queries_of(z, places)) * self.score_scale()
        key, value = self.keys_of(z, places), self.values_of(z)
        # Written before it is read, or the compiler would copy the whole cache.
        keys, values = _stored(cache.keys, key, position), _stored(cache.values, value, position)
        # The g queries of a key go together, so that the cache is read once.
        scores = jnp.einsum("bknd,bkgd->bkgn", keys, query.reshape(batch, key_heads, -1, head_dim))
        weights = self.next_weights(scores.reshape(batch, -1, n), position).astype(z.dtype)
        heads = jnp.einsum("bkgn,bknd->bkgd", weights.reshape(scores.shape), values)
        return self.merge_heads(heads.reshape(query.shape)), Cache(keys, values)

    def next_weights(
        self, scores: Float[Array, "batch heads n"], position: Position
    ) -> Float[Array, "batch heads n"]:
        return masked_softmax(scores, jnp.arange(scores.shape[-1]) <= position[:, None, None])


def _stored(whole: Heads, row: Heads, position: Position) -> Heads:
    """The cache with a row written. It is mapped, so that each device writes only its own."""
    store = jax.vmap(jax.vmap(lambda own, new, at: own.at[at].set(new[0])))
    return store(whole, row, jnp.broadcast_to(position[:, None], whole.shape[:2]))
