"""Keys and values projected along the sequence (Wang et al., arXiv 2006.04768)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Heads, scaled, without_padding
from wideattn.model.attention.softmax import Softmax
from wideattn.model.execution import Context
from wideattn.model.layers import matrix


class Linformer(Softmax):
    can_be_causal = first_row_is_softmax = False

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.shorten = matrix(rngs, (config.longest, config.linformer.rank), (None, None))

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        config, n = self.architecture, q.shape[2]
        shorten = self.shorten[:n].astype(q.dtype)
        k, v = (jnp.einsum("nr,bhnd->bhrd", shorten, without_padding(x, context)) for x in (k, v))
        weights = jax.nn.softmax((scaled(q) @ k.mT).astype(jnp.float32))
        return context.noise.drop(weights, config.attention_dropout).astype(v.dtype) @ v

    def first_weights(self, scores: Float[Array, "batch heads n"], context: Context) -> Array:
        """The projection is linear: it can act on the scores, and its transpose on the weights."""
        valid, shorten = context.valid[:, None], self.shorten[: scores.shape[-1]]
        weights = jax.nn.softmax((scores * valid) @ shorten)[:, :, None]
        kept = context.noise.drop(weights, self.architecture.attention_dropout)[:, :, 0]
        return (kept @ shorten.T) * valid
