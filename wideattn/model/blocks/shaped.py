"""The Shaped Transformer's block (Noci et al., arXiv 2306.17759), and its control."""

import math

import jax.numpy as jnp
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.attention import Attention, shaped
from wideattn.model.blocks.base import Hidden, MlpBlock, Rows
from wideattn.model.dropout import Site
from wideattn.model.execution import Context


class Unshaped(MlpBlock):
    """No norm, and residuals that keep the stream's size, with plain attention and ReLU."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config.model_copy(update={"variance_by_fan_in": True}), rngs)

    def residual_weights(self) -> tuple[float, float]:
        gamma = self.architecture.shaped.gamma
        return math.sqrt(1 - gamma**2), gamma

    def slopes(self) -> tuple[float, float]:
        """Of the ReLU, above and below 0."""
        return 1, 0

    def hidden(self, z: Rows) -> Hidden:
        x = self.mlp_in(z)
        above, below = self.slopes()
        gain = math.sqrt(2 / (above**2 + below**2))  # keeps a Gaussian's mean square
        return (x * jnp.where(x > 0, jnp.float32(gain * above), gain * below)).astype(x.dtype)

    def after_attention(self, x: Rows, attended: Rows, context: Context) -> Rows:
        h = self.add(x, attended, context, Site.ATTENTION_OUTPUT)
        return self.add(h, self.mlp(h, context), context, Site.MLP_OUTPUT)


class Shaped(Unshaped):
    """Its attention and its ReLU both tend to the identity as the width grows."""

    @classmethod
    def attention_type(cls, config: Architecture) -> type[Attention]:
        return shaped.Shaped

    def slopes(self) -> tuple[float, float]:
        options, root = self.architecture.shaped, math.sqrt(self.architecture.width)
        return 1 + options.c_plus / root, 1 + options.c_minus / root
