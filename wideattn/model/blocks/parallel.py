"""x + Attention(LN(x)) + MLP(LN(x)), with one norm, as in PaLM (arXiv 2204.02311)."""

from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.blocks.base import MlpBlock, Rows
from wideattn.model.dropout import Site
from wideattn.model.execution import Context
from wideattn.model.layers import LayerNorm


class Parallel(MlpBlock):
    """A whole block, whose attention and MLP read the same norm."""

    sums_in_turn = 1

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.attention_norm = LayerNorm(config.width, config.norm_eps)

    def attention_input(self, x: Rows) -> Rows:
        return self.attention_norm(x)

    def after_attention(self, x: Rows, attended: Rows, context: Context) -> Rows:
        h = self.add(x, attended, context, Site.ATTENTION_OUTPUT)
        return self.add(h, self.mlp(self.attention_norm(x), context), context, Site.MLP_OUTPUT)
