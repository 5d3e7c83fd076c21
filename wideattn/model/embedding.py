"""Tokens to vectors: a learned table, a learned CLS vector, and positions."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from wideattn.model.architecture import Architecture


def sinusoids(n: int, width: int) -> Float[np.ndarray, "n width"]:
    # In NumPy's float64: a float32 angle in the thousands has lost three digits.
    angles = np.arange(n)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(n, width).astype(np.float32)


def rotated(x: Float[Array, "... n head_dim"]) -> Float[Array, "... n head_dim"]:
    """Rotary positions: channels i and i + half turn together. An odd last one stays."""
    half = x.shape[-1] // 2
    waves = sinusoids(x.shape[-2], 2 * half)
    sin, cos = waves[:, ::2], waves[:, 1::2]
    first, second, rest = jnp.split(x, [half, 2 * half], -1)
    turned = [first * cos - second * sin, second * cos + first * sin, rest]
    return jnp.concatenate(turned, -1).astype(x.dtype)


class Embedding(nnx.Module):
    def __init__(self, a: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = a
        table = jax.random.normal(rngs.params(), (a.vocabulary, a.width))
        self.tokens = nnx.Param(table, axes=("vocabulary", "width"))
        if a.has_cls:
            self.cls = nnx.Param(jnp.zeros(a.width), axes=("width",))
        if a.positions == "learned":
            table = jax.random.normal(rngs.params(), (a.longest, a.width))
            self.learned_positions = nnx.Param(table, axes=(None, "width"))

    def ids(self, tokens: Int[Array, "batch length"]) -> Int[Array, "batch n"]:
        """CLS is one more row of the table, and goes in front."""
        a = self.architecture
        front = ((0, 0), (int(a.has_cls), 0))
        return jnp.pad(tokens.astype(jnp.int32), front, constant_values=a.vocabulary)

    def positions(self, n: int) -> Float[Array | np.ndarray, "n width"]:
        """What is added to the tokens."""
        a = self.architecture
        if a.positions == "learned":
            return self.learned_positions[:n]
        return sinusoids(n, a.width) * (a.positions == "sinusoidal")

    def of_cls(self) -> Float[Array, "1 1 width"]:
        """Position 0, which is the same in every example."""
        return (self.cls[...] + self.positions(1))[None].astype(self.architecture.dtype)

    def table(self) -> Float[Array, "vocabulary_and_cls width"]:
        a = self.architecture
        tokens = self.tokens[...] * (a.width**0.5 if a.scale_embeddings else 1)
        return jnp.concatenate([tokens, self.cls[...][None]]) if a.has_cls else tokens

    def __call__(self, ids: Int[Array, "batch n"]) -> Float[Array, "batch n width"]:
        return (self.table()[ids] + self.positions(ids.shape[1])).astype(self.architecture.dtype)
