"""h = x + Attention(LN(x)), then h + MLP(LN(h))."""

from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.blocks.base import MlpBlock, Rows
from wideattn.model.dropout import Site
from wideattn.model.execution import Context
from wideattn.model.layers import LayerNorm


class PreLN(MlpBlock):
    """A whole block, with a norm on each branch. Override whatever differs, such as `hidden`."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.attention_norm = LayerNorm(config.width, config.norm_eps)
        self.mlp_norm = LayerNorm(config.width, config.norm_eps)

    def attention_input(self, x: Rows) -> Rows:
        return self.attention_norm(x)

    def after_attention(self, x: Rows, attended: Rows, context: Context) -> Rows:
        h = self.add(x, attended, context, Site.ATTENTION_OUTPUT)
        return self.add(h, self.mlp(self.mlp_norm(h), context), context, Site.MLP_OUTPUT)
