"""Llama's block (arXiv 2302.13971): pre-norm, with RMSNorm, SwiGLU and no biases."""

from functools import partial

import jax
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.blocks.base import Block, Hidden, Rows
from wideattn.model.dropout import Site
from wideattn.model.execution import Context
from wideattn.model.layers import Dense, RMSNorm, recomputed


class Llama(Block):
    """A whole block, with RMSNorm and a gated MLP. Override whatever differs, such as `mlp`."""

    norm_type = RMSNorm
    has_biases = False

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        dense = partial(Dense, rngs=rngs, by_fan_in=config.fan_in_initialised, bias=False)
        self.mlp_gate = dense(config.width, config.mlp_dim, ("width", "mlp"))
        self.mlp_in = dense(config.width, config.mlp_dim, ("width", "mlp"))
        self.mlp_out = dense(config.mlp_dim, config.width, ("mlp", "width"))
        self.attention_norm = RMSNorm(config.width, config.norm_eps)
        self.mlp_norm = RMSNorm(config.width, config.norm_eps)

    def attention_input(self, x: Rows) -> Rows:
        return self.attention_norm(x)

    def mlp(self, z: Rows, context: Context) -> Rows:
        def hidden(z: Rows) -> Hidden:
            gated = jax.nn.silu(self.mlp_gate(z)) * self.mlp_in(z)
            return self.drop(gated, context, Site.MLP_HIDDEN)

        return self.mlp_out(recomputed(hidden)(z))

    def after_attention(self, x: Rows, attended: Rows, context: Context) -> Rows:
        h = self.add(x, attended, context, Site.ATTENTION_OUTPUT)
        return self.add(h, self.mlp(self.mlp_norm(h), context), context, Site.MLP_OUTPUT)
