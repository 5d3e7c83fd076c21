"""One Transformer block: pre-LN, parallel, or the Shaped Transformer's."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention import type_of
from wideattn.model.attention.base import Row, Stream
from wideattn.model.attention.shaped import Shaped
from wideattn.model.context import Context
from wideattn.model.dropout import Site
from wideattn.model.layers import Dense, LayerNorm

Rows = Float[Array, "batch rows width"]


class Block(nnx.Module):
    def __init__(self, a: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = a
        if a.normalised:
            self.attention_norm = LayerNorm(a.width)
        self.attention = (Shaped if a.block == "shaped" else type_of(a.attention))(a, rngs)
        if a.block == "pre-ln":
            self.mlp_norm = LayerNorm(a.width)
        self.mlp_in = Dense(a.width, a.mlp_dim, ("width", "mlp"), rngs, a.fan_in_initialised)
        self.mlp_out = Dense(a.mlp_dim, a.width, ("mlp", "width"), rngs, a.fan_in_initialised)

    def __call__(self, x: Stream, context: Context) -> Stream:
        attended = self.attention(self.attention_input(x), context.at(Site.ATTENTION_WEIGHTS))
        return self.after_attention(x, attended, context)

    def first_row(self, x: Stream, context: Context) -> Row:
        """Row 0 of the block's output, at a fraction of the cost."""
        z = self.attention_input(x)
        attended = self.attention.first_row(z, context.at(Site.ATTENTION_WEIGHTS))
        return self.after_attention(x[:, :1], attended, context)

    def attention_input(self, x: Rows) -> Rows:
        return self.attention_norm(x) if self.architecture.normalised else x

    def after_attention(self, x: Rows, attended: Rows, context: Context) -> Rows:
        a = self.architecture

        def drop(y: Array, site: Site) -> Array:
            return context.noise.at(site).drop(y, a.dropout)

        def joined(stream: Rows, branch: Rows) -> Rows:
            # In bfloat16 the squares of the two weights would not sum to 1.
            total = a.residual[0] * stream.astype(jnp.float32) + a.residual[1] * branch
            return context.layout.constrain(total.astype(stream.dtype), "batch")

        mixed = joined(x, drop(attended, Site.ATTENTION_OUTPUT))
        if a.block == "parallel":
            z = self.attention_input(x)
        else:
            z = self.mlp_norm(mixed) if a.normalised else mixed
        hidden = drop(self._activation(self.mlp_in(z)), Site.MLP_HIDDEN)
        return joined(mixed, drop(self.mlp_out(hidden), Site.MLP_OUTPUT))

    def _activation(self, x: Array) -> Array:
        a = self.architecture
        if a.normalised:
            return jax.nn.gelu(x)
        shifts = a.shaped.c_plus, a.shaped.c_minus
        above, below = (
            (1 + c / math.sqrt(a.width) for c in shifts) if a.block == "shaped" else (1, 0)
        )
        gain = math.sqrt(2 / (above**2 + below**2))  # keeps a Gaussian's mean square
        return (x * jnp.where(x > 0, jnp.float32(gain * above), gain * below)).astype(x.dtype)
