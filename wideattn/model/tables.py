"""The fast readout of a one-layer model, with no [batch, n, width] array at all.

Position j holds T[token] + P[j]. LayerNorm centres that sum and divides it by a number, so both
the scores and the weighted sum split into a part for the tokens and a part for the positions.
docs/model.md has the derivation.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from wideattn.model.architecture import Architecture
from wideattn.model.attention import type_of
from wideattn.model.attention.base import Row
from wideattn.model.attention.softmax import Softmax
from wideattn.model.block import Block
from wideattn.model.context import Context
from wideattn.model.dropout import Site
from wideattn.model.embedding import Embedding, sinusoids
from wideattn.model.layers import LAYER_NORM_EPS

# Gathering and normalising one element of the stream takes about as long as this many
# multiply-adds in a matrix product.
_ELEMENTWISE_COST = 32


def multiply_adds(a: Architecture, batch: int, n: int) -> int:
    """For a whole batch, which shares the tables."""
    rows = a.vocabulary + 1
    return a.width * (rows * n + (rows + n) * a.heads * (1 + batch))


def pays(a: Architecture, batch: int, n: int, embedding_dropout: bool) -> bool:
    """Whether this form is exact here, and cheaper than the one-row form."""
    exact = a.layers == 1 and type_of(a.attention).first_row_is_softmax and not embedding_dropout
    one_row = batch * n * a.width * (2 * a.heads + _ELEMENTWISE_COST)
    return exact and multiply_adds(a, batch, n) < one_row


def first_row(
    embedding: Embedding, block: Block, ids: Int[Array, "batch n"], context: Context
) -> Row:
    a, norm, attention = block.architecture, block.attention_norm, block.attention
    assert isinstance(attention, Softmax)
    n = ids.shape[1]
    first = embedding(ids[:1, :1])  # CLS, the same for every example
    table, waves = embedding.table(), sinusoids(n, a.width)
    tokens = table - table.mean(-1, keepdims=True)
    positions = waves - waves.mean(-1, keepdims=True)

    cross = (tokens @ positions.T)[ids, jnp.arange(n)]
    squares = (tokens**2).sum(-1)[ids] + (positions**2).sum(-1) + 2 * cross
    inverse_sd = jax.lax.rsqrt(squares / a.width + LAYER_NORM_EPS)[:, None]  # [batch, 1, n]

    # LayerNorm's bias adds the same to every score of a head, so softmax ignores it.
    probe = attention.probe(norm(first))[0] * norm.scale[...]  # [heads, width]
    scores = (tokens @ probe.T)[ids].swapaxes(1, 2) + probe @ positions.T
    weights = attention.first_weights(scores * inverse_sd, context.at(Site.ATTENTION_WEIGHTS))

    scaled = weights * inverse_sd  # [batch, heads, n]
    by_token = jax.vmap(lambda w, i: jax.ops.segment_sum(w.T, i, len(tokens)).T)(scaled, ids)
    pooled = (by_token @ tokens + scaled @ positions) * norm.scale[...]
    pooled += weights.sum(-1, keepdims=True) * norm.bias[...]  # not 1 under attention dropout
    return block.after_attention(first, attention.read(pooled.astype(a.dtype)), context)
