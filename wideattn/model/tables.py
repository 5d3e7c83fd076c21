"""The fast readout of a one-layer model, with no [batch, n, width] array at all.

Position j holds T[token] + P[j]. LayerNorm centres that sum and divides it by a number, so both
the scores and the weighted sum split into a part for the tokens and a part for the positions.
Let T' and P' be the tables without each row's mean, g and b LayerNorm's scale and bias, u the query
times the key matrix, a the attention weights, and t the tokens:

    r[j] = rsqrt(mean((T'[t[j]] + P'[j])²) + eps), from |T'|², |P'|² and the table T' P'ᵀ
    score[j] = r[j] ((T' (g u))[t[j]] + (P' (g u))[j]) + a constant
    sum(a z) = g (sum over v of (sum of a r where t = v) T'[v] + sum(a r P')) + b sum(a)
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wideattn.model import attention, blocks
from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Row
from wideattn.model.attention.softmax import Softmax
from wideattn.model.blocks import Parallel, PreLN
from wideattn.model.dropout import Site
from wideattn.model.embedding import Embedding
from wideattn.model.execution import Context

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


def are_cheaper(
    config: Architecture, batch: int, n: int, embedding_dropout: bool, frozen: bool = False
) -> bool:
    """Whether this form is exact here, and cheaper than the one-row form."""
    rows, heads = config.vocabulary + 1, config.heads
    if embedding_dropout or not _are_exact(config) or rows * n > _MOST_ENTRIES:
        return False
    building = 0 if frozen else rows * n + (rows + n) * heads
    one_row = batch * n * (2 * heads + _ELEMENTWISE_COST)
    return building + batch * (rows + n) * heads < one_row


def worth_freezing(config: Architecture) -> bool:
    """Whether a trained model is faster with its tables at hand."""
    return config.reads_one_row and are_cheaper(config, 1, config.longest, False, frozen=True)


def _are_exact(config: Architecture) -> bool:
    kind = attention.type_of(config.attention)
    return (
        len(config.order) == 1
        and config.embedding == "plain"
        and not config.ngrams
        and not config.convolution
        and config.keys_are_linear
        and kind.first_row_is_softmax
        and kind.computes_as_built_in()
        # Not their subclasses, whose attention may read something other than this LayerNorm.
        and blocks.type_of(config.block) in (PreLN, Parallel)
    )


def _centred(table: Any) -> Any:
    return table - table.mean(-1, keepdims=True)


def build(embedding: Embedding, block: PreLN | Parallel, n: int) -> Tables:
    config, norm, softmax = block.architecture, block.attention_norm, block.attention
    assert isinstance(softmax, Softmax)
    tokens, positions = _centred(embedding.table()), _centred(embedding.positions(n))
    squares = (tokens**2).sum(-1, keepdims=True) + (positions**2).sum(-1) + 2 * tokens @ positions.T
    inverse_sd = jax.lax.rsqrt(squares / config.width + norm.eps)
    # LayerNorm's bias adds the same to every score of a head, so softmax ignores it.
    probe = softmax.probe(norm(embedding.of_cls()))[0] * norm.scale[...]  # [heads, width]
    return Tables(tokens, inverse_sd, tokens @ probe.T, probe @ positions.T)


def first_row(
    tables: Tables,
    embedding: Embedding,
    block: PreLN | Parallel,
    ids: Int[Array, "batch n"],
    context: Context,
) -> Row:
    config, norm, softmax = block.architecture, block.attention_norm, block.attention
    assert isinstance(softmax, Softmax)
    n, rows = ids.shape[1], len(tables.tokens)
    inverse_sd = tables.inverse_sd[ids, jnp.arange(n)][:, None]  # [batch, 1, n]
    scores = tables.token_scores[ids].swapaxes(1, 2) + tables.position_scores[:, :n]
    weights = softmax.first_weights(scores * inverse_sd, context.at(Site.ATTENTION_WEIGHTS))

    scaled = weights * inverse_sd  # [batch, heads, n]
    by_token = jax.vmap(lambda w, i: jax.ops.segment_sum(w.T, i, rows).T)(scaled, ids)
    pooled = by_token @ tables.tokens + scaled @ _centred(embedding.positions(n))
    pooled *= norm.scale[...]
    pooled += weights.sum(-1, keepdims=True) * norm.bias[...]  # not 1 under attention dropout
    attended = softmax.read(pooled.astype(config.dtype))
    return block.after_attention(embedding.of_cls(), attended, context)
