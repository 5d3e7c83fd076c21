"""The fast readout of a one-layer model, with no [batch, n, width] array at all.

Position j holds T[token] + P[j]. LayerNorm centres that sum and divides it by a number, so both
the scores and the weighted sum split into a part for the tokens and a part for the positions.
docs/model.md has the derivation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wideattn.model.architecture import Architecture
from wideattn.model.attention import type_of
from wideattn.model.attention.base import Row
from wideattn.model.attention.softmax import Softmax
from wideattn.model.block import Block
from wideattn.model.context import Context
from wideattn.model.dropout import Site
from wideattn.model.embedding import Embedding
from wideattn.model.layers import LAYER_NORM_EPS

# Gathering and normalising one element of the stream takes about as long as this many
# multiply-adds in a matrix product.
_ELEMENTWISE_COST = 32
_MOST_ENTRIES = 2**25


class Tables(NamedTuple):
    """All that depends on the weights alone. A trained model needs them only once."""

    tokens: Float[Array, "vocabulary width"]
    inverse_sd: Float[Array, "vocabulary n"]
    token_scores: Float[Array, "vocabulary heads"]
    position_scores: Float[Array, "heads n"]


def pays(a: Architecture, batch: int, n: int, embedding_dropout: bool, kept: bool = False) -> bool:
    """Whether this form is exact here, and cheaper than the one-row form."""
    additive = a.normalised and a.positions != "rotary" and not embedding_dropout
    exact = additive and len(a.order) == 1 and type_of(a.attention).first_row_is_softmax
    rows = a.vocabulary + 1
    building = 0 if kept else rows * n + (rows + n) * a.heads
    one_row = batch * n * (2 * a.heads + _ELEMENTWISE_COST)
    return exact and building + batch * (rows + n) * a.heads < one_row and rows * n <= _MOST_ENTRIES


def worth_keeping(a: Architecture) -> bool:
    """Whether a trained model is faster with its tables at hand."""
    return a.reads_one_row and pays(a, 1, a.longest, False, kept=True)


def _centred(table: Any) -> Any:
    return table - table.mean(-1, keepdims=True)


def build(embedding: Embedding, block: Block, n: int) -> Tables:
    a, norm, attention = block.architecture, block.attention_norm, block.attention
    assert isinstance(attention, Softmax)
    tokens, positions = _centred(embedding.table()), _centred(embedding.positions(n))
    squares = (tokens**2).sum(-1, keepdims=True) + (positions**2).sum(-1) + 2 * tokens @ positions.T
    inverse_sd = jax.lax.rsqrt(squares / a.width + LAYER_NORM_EPS)
    # LayerNorm's bias adds the same to every score of a head, so softmax ignores it.
    probe = attention.probe(norm(embedding.of_cls()))[0] * norm.scale[...]  # [heads, width]
    return Tables(tokens, inverse_sd, tokens @ probe.T, probe @ positions.T)


def first_row(
    tables: Tables, embedding: Embedding, block: Block, ids: Int[Array, "batch n"], context: Context
) -> Row:
    a, norm, attention = block.architecture, block.attention_norm, block.attention
    assert isinstance(attention, Softmax)
    n, rows = ids.shape[1], a.vocabulary + 1
    inverse_sd = tables.inverse_sd[ids, jnp.arange(n)][:, None]  # [batch, 1, n]
    scores = tables.token_scores[ids].swapaxes(1, 2) + tables.position_scores[:, :n]
    weights = attention.first_weights(scores * inverse_sd, context.at(Site.ATTENTION_WEIGHTS))

    scaled = weights * inverse_sd  # [batch, heads, n]
    by_token = jax.vmap(lambda w, i: jax.ops.segment_sum(w.T, i, rows).T)(scaled, ids)
    pooled = by_token @ tables.tokens + scaled @ _centred(embedding.positions(n))
    pooled *= norm.scale[...]
    pooled += weights.sum(-1, keepdims=True) * norm.bias[...]  # not 1 under attention dropout
    attended = attention.read(pooled.astype(a.dtype))
    return block.after_attention(embedding.of_cls(), attended, context)
