"""The interface of a block, and the parts that the built-in ones share."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from wideattn.model import attention
from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Attention, Row, Stream
from wideattn.model.dropout import Site
from wideattn.model.execution import Context
from wideattn.model.layers import Dense, LayerNorm, RMSNorm, recomputed

Rows = Float[Array, "batch rows width"]
Hidden = Float[Array, "batch rows mlp_dim"]


class Block(nnx.Module):
    """Attention, and what comes before and after it.

    `self.attention` is the study's type of attention. The other two parts treat each position on
    its own, which is what allows the fast readout. A block that does not fit that form defines
    `__call__` in their place, and computes every row.
    """

    ends_in_a_norm: ClassVar[bool] = False
    """The backbone then adds no norm of its own after the last block."""
    norm_type: ClassVar[type[LayerNorm | RMSNorm]] = LayerNorm
    """Of that last norm."""
    has_biases: ClassVar[bool] = True
    """Without them, the last layer of the head has none either."""
    sums_in_turn: ClassVar[int] = 2
    """Where a mesh splits heads and MLP, the sums over devices that must wait for each other."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = config
        self.attention = self.attention_type(config)(config, rngs)

    @classmethod
    def attention_type(cls, config: Architecture) -> type[Attention]:
        return attention.type_of(config.attention)

    @classmethod
    def has_usual_form(cls) -> bool:
        return cls.__call__ is Block.__call__

    def attention_input(self, x: Rows) -> Rows:
        """What attention reads, which by default is the stream itself."""
        return x

    def after_attention(self, x: Rows, attended: Rows, context: Context) -> Rows:
        """The block's output, from its input and the attention's output."""
        raise NotImplementedError

    def __call__(self, x: Stream, context: Context) -> Stream:
        attended = self.attention(self.attention_input(x), context.at(Site.ATTENTION_WEIGHTS))
        return self.after_attention(x, attended, context)

    def first_row(self, x: Stream, context: Context) -> Row:
        """Row 0 of the block's output, at a fraction of the cost."""
        if not self.has_usual_form():
            return self(x, context)[:, :1]
        z, of_attention = self.attention_input(x), context.at(Site.ATTENTION_WEIGHTS)
        if self.attention.has_exact_first_row():
            attended = self.attention.first_row(z, of_attention)
        else:
            attended = self.attention(z, of_attention)[:, :1]
        return self.after_attention(x[:, :1], attended, context)

    def drop(self, x: Array, context: Context, site: Site) -> Array:
        return context.noise.at(site).drop(x, self.architecture.dropout)

    def residual_weights(self) -> tuple[float, float]:
        """The weights of the stream and of a branch."""
        return 1, self.architecture.branch_scale

    def add(self, stream: Rows, branch: Rows, context: Context, site: Site) -> Rows:
        """A residual connection, with dropout on the branch."""
        stream_weight, branch_weight = self.residual_weights()
        branch = self.drop(branch, context, site)
        # In bfloat16 the squares of a shaped block's two weights would not sum to 1.
        total = stream_weight * stream.astype(jnp.float32) + branch_weight * branch
        return context.layout.constrain(total.astype(stream.dtype), "batch")


class MlpBlock(Block):
    """A block with the usual MLP of two matrices."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        width, mlp_dim, by_fan_in = config.width, config.mlp_dim, config.fan_in_initialised
        self.mlp_in = Dense(width, mlp_dim, ("width", "mlp"), rngs, by_fan_in)
        self.mlp_out = Dense(mlp_dim, width, ("mlp", "width"), rngs, by_fan_in)

    def hidden(self, z: Rows) -> Hidden:
        """The MLP's hidden layer."""
        return jax.nn.gelu(self.mlp_in(z))

    def mlp(self, z: Rows, context: Context) -> Rows:
        """The whole MLP, with the study's dropout on its hidden layer."""
        hidden = recomputed(lambda z: self.drop(self.hidden(z), context, Site.MLP_HIDDEN))
        return self.mlp_out(hidden(z))
