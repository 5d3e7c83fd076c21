"""Where a model's attention falls, for any type of attention, without forming n × n weights."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from wideattn.model.attention.base import Attention, Stream, for_each_query
from wideattn.model.backbone import Backbone
from wideattn.model.execution import Context

Shares = Float[Array, "batch n"]
"""Of the prediction, over positions."""


def read_out(pool: str, valid: Bool[Array, "batch n"]) -> Shares:
    """The positions that the head reads: without pooling, the last."""
    if pool == "mean":
        return valid / valid.sum(1, keepdims=True)
    position = jnp.zeros(len(valid), int) if pool == "cls" else valid.sum(1) - 1
    return jax.nn.one_hot(position, valid.shape[1])


def inputs_of_layers(
    backbone: Backbone, tokens: Int[Array, "batch length"]
) -> tuple[Float[Array, "layers batch n width"], Context]:
    ids, context = backbone.begin(tokens)
    x, depth = backbone.embed(ids, context), len(backbone.architecture.order) - 1
    last, earlier = backbone.layers(x, context, depth, observe=lambda x: x)
    return jnp.concatenate([earlier, last[None]]), context


def passed_back(
    backbone: Backbone,
    layer: Int[Array, ""],
    x: Stream,
    context: Context,
    shares: Shares,
    cls: bool,
) -> Float[Array, "batch heads n"]:
    """`shares` times each head's weights. With `cls` they are all on row 0, which is cheaper.

    Attention is linear in its values, so this is the gradient with respect to them.
    """
    block, heads = backbone.block(layer), backbone.architecture.heads
    z, probe = block.attention_input(x), _probe(block.attention)

    def read(values: Float[Array, "batch n heads"]) -> Array:
        wider = jnp.concatenate([z, values], -1)
        mixed = probe.first_row(wider, context) if cls else probe(wider, context)
        return (mixed * shares[:, : mixed.shape[1], None]).sum()

    return jax.grad(read)(jnp.zeros((*z.shape[:2], heads), z.dtype)).mT * context.valid[:, None]


def rolled(shares: Shares, by_head: Float[Array, "batch heads n"]) -> Shares:
    """A step of rollout (Abnar and Zuidema, arXiv 2005.00928): half stays, as the residual does."""
    return (shares + by_head.mean(1)) / 2


def _probe(attention: Attention) -> Attention:
    """The same weights on a wider stream, where head h carries extra channel h to output h."""
    config = attention.architecture
    own_channel = (
        jnp.zeros((config.heads, config.head_dim, config.heads)).at[:, 0].set(jnp.eye(config.heads))
    )
    probe = nnx.clone(attention)
    for name, weight in list(vars(probe).items()):
        if name == "output":
            setattr(probe, name, nnx.Param(own_channel))
        elif name.endswith(("query", "key", "value")):
            is_value = name.endswith("value")
            own = for_each_query(weight[...], config.heads, axis=0)
            parts = [own * (not is_value), own_channel * is_value]
            setattr(probe, name, nnx.Param(jnp.concatenate(parts, -1)))
    return probe
