"""Each block also sees the one that a learned sort puts in its place (arXiv 2002.11296)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention import windows
from wideattn.model.attention.base import MASKED, Attention, Heads, without_padding
from wideattn.model.dropout import Noise
from wideattn.model.execution import Context
from wideattn.model.layers import matrix

Matrix = Float[Array, "batch heads blocks blocks"]


def balanced(logits: Matrix, valid: Bool[Array, "batch 1 blocks"], iterations: int) -> Matrix:
    """Nearly doubly stochastic over the valid blocks. Rows come last, so they sum to 1."""
    # A block of padding stays in its place, which keeps every row and column finite.
    allowed = (valid[..., None] & valid[..., None, :]) | jnp.eye(valid.shape[-1], dtype=bool)

    def normalise(_: int, logits: Matrix) -> Matrix:
        return jax.nn.log_softmax(jax.nn.log_softmax(logits, -2), -1)

    return jnp.exp(jax.lax.fori_loop(0, iterations, normalise, jnp.where(allowed, logits, MASKED)))


class Sinkhorn(Attention):
    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        blocks = windows.count(config.longest, config.sinkhorn.block)
        self.sorter = matrix(rngs, (config.head_dim, config.heads, blocks), (None, "heads", None))

    def sorting(self, own: windows.Keys, noise: Noise) -> Matrix:
        options, sizes = self.architecture.sinkhorn, own.allowed.sum(-1)
        means = own.k.sum(-2, jnp.float32) / jnp.maximum(sizes, 1)
        logits = jnp.einsum("bhad,dhc->bhac", means, self.sorter[..., : means.shape[2]])
        logits = (logits + noise.gumbel(logits.shape)) / options.temperature
        return balanced(logits, sizes[..., 0] > 0, options.iterations)

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        config, size = self.architecture, self.architecture.sinkhorn.block
        k, v = without_padding(k, context), without_padding(v, context)
        own = windows.own_block(k, v, context.valid, size)
        matrix = self.sorting(own, context.noise.at(0)).astype(q.dtype)
        k, v = (jnp.einsum("bhac,bhcsd->bhasd", matrix, x) for x in (own.k, own.v))
        groups = [own, windows.Keys(k, v, jnp.array(True))]
        return windows.attend(q, size, groups, context.noise.at(1), config.attention_dropout)
