"""Softmax estimated with positive random features (Choromanski et al., arXiv 2009.14794)."""

import jax
import jax.numpy as jnp
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.attention import windows
from wideattn.model.attention.base import MASKED, Buffer, Heads
from wideattn.model.attention.linear import Features, Linear
from wideattn.model.execution import Context


class Performer(Linear):
    can_be_causal = False

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        count, size = config.performer.features, config.head_dim
        # Orthogonal within each block, and as long as Gaussian vectors are.
        blocks = jax.random.orthogonal(rngs.params(), size, (windows.count(count, size),))
        norms = jnp.linalg.norm(jax.random.normal(rngs.params(), (count, size)), axis=1)
        self.directions = Buffer(blocks.reshape(-1, size)[:count] * norms[:, None], axes=())

    def features(self, q: Heads, k: Heads, context: Context) -> tuple[Features, Features]:
        directions = self.directions[...]

        def logarithms(x: Heads) -> Features:
            x = x * x.shape[-1] ** -0.25
            return x @ directions.T - (x**2).sum(-1, keepdims=True) / 2

        def below_one(x: Features, *axes: int) -> Features:
            return jnp.exp(x - x.max(axes, keepdims=True)) * len(directions) ** -0.5

        keys = jnp.where(context.valid[:, None, :, None], logarithms(k), MASKED)
        return below_one(logarithms(q), 3), below_one(keys, 2, 3)
