"""Identity, plus softmax, minus uniform attention (Noci et al., arXiv 2306.17759)."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from wideattn.model.attention.base import Heads, without_padding
from wideattn.model.attention.softmax import Softmax
from wideattn.model.execution import Context


class Shaped(Softmax):
    first_row_is_softmax = False

    def score_scale(self) -> float:
        options, width = self.architecture.shaped, self.architecture.width
        return 1 / (options.tau0 * math.sqrt(width)) if options.temperature else 1

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        config = self.architecture
        # Uniform over the keys that a row may see: over all of them, it would leak the future.
        values = without_padding(v, context).astype(jnp.float32)
        seen = context.valid[:, None, :, None]
        if config.causal:
            uniform = values.cumsum(2) / seen.cumsum(2)
        else:
            uniform = values.sum(2, keepdims=True) / seen.sum(2, keepdims=True)
        change = super().attend(q, k, v, context) - config.shaped.centring * uniform
        return config.shaped.identity * v + change

    def first_weights(self, scores: Float[Array, "batch heads n"], context: Context) -> Array:
        shaped, valid = self.architecture.shaped, context.valid[:, None]
        uniform = valid / valid.sum(-1, keepdims=True)
        weights = super().first_weights(scores, context) - shaped.centring * uniform
        return weights.at[..., 0].add(float(shaped.identity))

    def next_weights(
        self, scores: Float[Array, "batch heads n"], position: Int[Array, " batch"]
    ) -> Float[Array, "batch heads n"]:
        shaped = self.architecture.shaped
        keys, own = jnp.arange(scores.shape[-1]), position[:, None, None]
        uniform = (keys <= own) / (own + 1)
        weights = super().next_weights(scores, position) - shaped.centring * uniform
        return weights + shaped.identity * (keys == own)
