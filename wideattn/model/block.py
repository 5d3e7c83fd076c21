"""One pre-LN Transformer block."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention import type_of
from wideattn.model.attention.base import Row, Stream
from wideattn.model.context import Context
from wideattn.model.dropout import Site
from wideattn.model.layers import Dense, LayerNorm


class Block(nnx.Module):
    def __init__(self, a: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = a
        self.attention_norm = LayerNorm(a.width)
        self.attention = type_of(a.attention)(a, rngs)
        self.mlp_norm = LayerNorm(a.width)
        self.mlp_in = Dense(a.width, a.mlp_dim, ("width", "mlp"), rngs)
        self.mlp_out = Dense(a.mlp_dim, a.width, ("mlp", "width"), rngs)

    def __call__(self, x: Stream, context: Context) -> Stream:
        attended = self.attention(self.attention_norm(x), context.at(Site.ATTENTION_WEIGHTS))
        return self.after_attention(x, attended, context)

    def first_row(self, x: Stream, context: Context) -> Row:
        """Row 0 of the block's output, at a fraction of the cost."""
        z = self.attention_norm(x)
        attended = self.attention.first_row(z, context.at(Site.ATTENTION_WEIGHTS))
        return self.after_attention(x[:, :1], attended, context)

    def after_attention(
        self,
        x: Float[Array, "batch rows width"],
        attended: Float[Array, "batch rows width"],
        context: Context,
    ) -> Float[Array, "batch rows width"]:
        def drop(y: Array, site: Site) -> Array:
            return context.noise.at(site).drop(y, self.architecture.dropout)

        x = context.layout.constrain(x + drop(attended, Site.ATTENTION_OUTPUT), "batch")
        hidden = drop(jax.nn.gelu(self.mlp_in(self.mlp_norm(x))), Site.MLP_HIDDEN)
        return context.layout.constrain(x + drop(self.mlp_out(hidden), Site.MLP_OUTPUT), "batch")
