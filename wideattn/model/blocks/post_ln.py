"""BERT's block: h = LN(x + Attention(x)), then LN(h + MLP(h)), with biases and exact GELU."""

import jax
import jax.numpy as jnp
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.attention import Attention
from wideattn.model.attention.base import Heads, Stream, to_heads
from wideattn.model.attention.softmax import Softmax
from wideattn.model.blocks.base import Hidden, MlpBlock, Rows
from wideattn.model.dropout import Site
from wideattn.model.execution import Context
from wideattn.model.layers import LayerNorm


class Biased(Softmax):
    """A bias on the query is all that BERT's biases amount to here.

    A key's bias shifts all of a row's scores alike, and softmax ignores that. A row's weights sum
    to 1, so a value's bias is a part of the output's, which the block holds.
    """

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        zeros = jnp.zeros((config.heads, config.head_dim))
        self.query_bias = nnx.Param(zeros, axes=("heads", None), input_axes=None)

    def project_queries(self, z: Stream, weight: nnx.Variable) -> Heads:
        return to_heads(z, weight) + self.query_bias[...][:, None].astype(z.dtype)


class PostLN(MlpBlock):
    """A whole block, with BERT's own attention. Another `model.attention` is refused."""

    ends_in_a_norm = True

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.attention_bias = nnx.Param(jnp.zeros(config.width), axes=("width",))
        self.attention_norm = LayerNorm(config.width, config.norm_eps)
        self.mlp_norm = LayerNorm(config.width, config.norm_eps)

    @classmethod
    def attention_type(cls, config: Architecture) -> type[Attention]:
        return Biased

    def hidden(self, z: Rows) -> Hidden:
        return jax.nn.gelu(self.mlp_in(z), approximate=False)

    def after_attention(self, x: Rows, attended: Rows, context: Context) -> Rows:
        attended += self.attention_bias[...].astype(attended.dtype)
        h = self.attention_norm(self.add(x, attended, context, Site.ATTENTION_OUTPUT))
        return self.mlp_norm(self.add(h, self.mlp(h, context), context, Site.MLP_OUTPUT))
