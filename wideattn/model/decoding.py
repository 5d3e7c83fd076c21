"""Writing tokens one at a time with a causal model that has logits at every position.

Class c is written as token c + 1, since token 0 is padding.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from wideattn.model import blocks
from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Heads, Stream
from wideattn.model.attention.softmax import Cache
from wideattn.model.dropout import Noise
from wideattn.model.execution import Context
from wideattn.model.transformer import Transformer
from wideattn.model.weights import blueprint_of

NextLogits = Float[Array, "batch classes"]


class Text(NamedTuple):
    """What has been read and written so far."""

    tokens: Int[Array, "batch capacity"]
    position: Int[Array, " batch"]
    """Of each example's last token."""
    caches: list[Cache]
    """Of the tokens before the last, for each layer. Without any, each step recomputes them."""


class Sampling(NamedTuple):
    temperature: Float[Any, ""]
    """At 0 the likeliest class is taken."""
    keys: UInt32[Any, " batch"]
    drawn: Int[Any, " batch"]
    """How many tokens each example has drawn already."""


class Written(NamedTuple):
    tokens: Int[Array, "batch most"]
    logits: Float[Array, "batch most classes"]
    """From which each token was chosen."""


def can_decode(config: Architecture) -> bool:
    return config.causal and config.pool == "none"


def has_cache(config: Architecture) -> bool:
    if not blocks.type_of(config.block).has_usual_form():
        return False
    attention = blueprint_of(config).abstract.backbone.blocks.attention  # a block may replace it
    return attention.has_cache and attention.computes_as_built_in()


def read(model: Transformer, prompts: Int[Array, "batch n"], capacity: int, cached: bool) -> Text:
    """Prompts are padded on the right, and none is empty. `capacity` is the most tokens held."""
    prompts, room = prompts.astype(jnp.int32), (0, capacity - prompts.shape[1])
    text = Text(jnp.pad(prompts, ((0, 0), room)), (prompts != 0).sum(1) - 1, [])
    if not cached:
        return text

    def apply(block: Any, x: Stream, context: Context) -> tuple[Stream, Cache]:
        return block(x, context), block.attention.cache_of(block.attention_input(x))

    def with_room(part: Heads) -> Heads:
        whole = jnp.pad(part, ((0, 0), (0, 0), room, (0, 0)))
        return context.layout.constrain(whole, "batch", "heads")

    # Of the last layer only the keys and values are needed, so one layer reads a prompt in O(n).
    backbone, order = model.backbone, model.architecture.order
    ids, context = backbone.begin(prompts)
    x, earlier = backbone.over_blocks(apply, backbone.embed(ids, context), context, len(order) - 1)
    last = backbone.block(order[-1])
    caches = [*map(Cache, *earlier), last.attention.cache_of(last.attention_input(x))]
    return text._replace(caches=jax.tree.map(with_room, caches))


def write(
    model: Transformer,
    text: Text,
    count: Any,
    most: int,
    sampling: Sampling | None = None,
    barred: tuple[int, ...] = (),
) -> tuple[Text, Written]:
    """`count` tokens for each example, in arrays that hold `most`. By default it is greedy.

    It never takes one of the `barred` classes.

    Once a text is full it drops its first token for each new one. That moves every position, so
    with a cache only the first token past the capacity is right.
    """
    # A step only reads each weight once, so copying a layer out of the stack, as a scan does,
    # would triple its time. The layers are taken apart once, and a step is unrolled.
    config, constrain = model.architecture, model.backbone.execution.layout.constrain
    apart = [model.backbone.block(index) for index in range(config.layers)] if text.caches else []
    is_barred = np.isin(np.arange(config.classes), barred)

    def step(index: Array, carry: tuple[Text, Written]) -> tuple[Text, Written]:
        text, written = carry
        text, logits = _cached(model, apart, text) if apart else _recomputed(model, text)
        if barred:
            logits = jnp.where(is_barred, -jnp.inf, logits)
        token = 1 + (_sampled(logits, sampling, index) if sampling else logits.argmax(-1))
        written = Written(
            constrain(written.tokens.at[:, index].set(token), "batch"),
            constrain(written.logits.at[:, index].set(logits), "batch"),
        )
        return _appended(text, token), written

    shape = len(text.tokens), most
    empty = Written(jnp.zeros(shape, jnp.int32), jnp.zeros((*shape, config.classes)))
    return jax.lax.fori_loop(0, count, step, (text, empty))


def _cached(model: Transformer, layers: list[Any], text: Text) -> tuple[Text, NextLogits]:
    backbone, position = model.backbone, text.position
    _, context = backbone.begin(text.tokens)
    x, caches = backbone.embedding.at(text.tokens, position), []
    for index, cache in zip(model.architecture.order, text.caches, strict=True):
        block = layers[index]
        attended, cache = block.attention.next_row(block.attention_input(x), cache, position)
        x = block.after_attention(x, attended, context).astype(x.dtype)
        caches.append(jax.tree.map(lambda x: context.layout.constrain(x, "batch", "heads"), cache))
    return text._replace(caches=caches), model.logits_of(backbone.final_norm(x[:, 0]))


def _recomputed(model: Transformer, text: Text) -> tuple[Text, NextLogits]:
    features = jnp.take_along_axis(model.backbone(text.tokens), text.position[:, None, None], 1)
    return text, model.logits_of(features[:, 0])


def _sampled(logits: NextLogits, sampling: Sampling, index: Array) -> Int[Array, " batch"]:
    """The Gumbel-max trick, with noise that depends on nothing but an example's own key."""
    noise = Noise(sampling.keys).at(sampling.drawn + index).gumbel(logits.shape)
    return (logits + sampling.temperature * noise).argmax(-1)


def _appended(text: Text, token: Int[Array, " batch"]) -> Text:
    places, last = jnp.arange(text.tokens.shape[1]), text.tokens.shape[1] - 1
    is_full = text.position[:, None] == last
    tokens = jnp.where(is_full, jnp.roll(text.tokens, -1, 1), text.tokens)
    position = jnp.minimum(text.position + 1, last)
    return Text(
        jnp.where(places == position[:, None], token[:, None], tokens), position, text.caches
    )
