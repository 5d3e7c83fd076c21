"""Reading texts that share their beginnings as one tree, so that each beginning is read once."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Int

from wideattn.model import decoding
from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Places, Stream
from wideattn.model.attention.softmax import Softmax
from wideattn.model.execution import Context
from wideattn.model.transformer import Transformer
from wideattn.model.weights import blueprint_of


class Trees(NamedTuple):
    """Rows of tokens in depth-first order, so that a token's descendants follow it."""

    tokens: Int[Any, "batch n"]
    depths: Int[Any, "batch n"]
    """A token's position in its texts."""
    ends: Int[Any, "batch n"]
    """The place after its last descendant. Padding has 0."""


def can_read(config: Architecture) -> bool:
    """Whether a token meets the others only in plain softmax attention."""
    attention = blueprint_of(config).abstract.backbone.blocks.attention
    is_softmax = decoding.has_cache(config) and attention.built_in() is Softmax
    return is_softmax and not config.ngrams and not config.convolution


def features(model: Transformer, trees: Trees) -> Stream:
    """For each token, what the backbone gives for it after its ancestors alone."""
    config, backbone, n = model.architecture, model.backbone, trees.tokens.shape[1]
    places, queries = Places(trees.depths, min(n, config.length)), jnp.arange(n)[:, None]
    allowed = (jnp.arange(n) <= queries) & (queries < trees.ends[:, None])

    def apply(block: Any, x: Stream, context: Context) -> tuple[Stream, None]:
        attended = block.attention.masked(block.attention_input(x), places, allowed)
        return block.after_attention(x, attended, context), None

    ids, context = backbone.begin(trees.tokens)
    positions = jnp.asarray(backbone.embedding.positions(places.limit))[trees.depths]
    x = (backbone.embedding.lookup(ids) + positions).astype(config.dtype)
    x, _ = backbone.over_blocks(apply, context.layout.constrain(x, "batch"), context)
    return backbone.final_norm(x)
