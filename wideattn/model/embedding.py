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
    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = config
        table = jax.random.normal(rngs.params(), (config.vocabulary, config.width))
        self.tokens = nnx.Param(table, axes=("vocabulary", "width"))
        if config.has_cls:
            self.cls = nnx.Param(jnp.zeros(config.width), axes=("width",))
        if config.positions == "learned":
            table = jax.random.normal(rngs.params(), (config.longest, config.width))
            self.learned_positions = nnx.Param(table, axes=(None, "width"))

    def ids(self, tokens: Int[Array, "batch length"]) -> Int[Array, "batch n"]:
        """CLS is one more row of the table, and goes in front."""
        config = self.architecture
        ids = tokens.astype(jnp.int32)
        if not config.has_cls:
            return ids
        return jnp.pad(ids, ((0, 0), (1, 0)), constant_values=config.vocabulary)

    def positions(self, n: int) -> Float[Array | np.ndarray, "n width"]:
        """What is added to the tokens."""
        config = self.architecture
        if config.positions == "learned":
            return self.learned_positions[:n]
        if config.positions == "sinusoidal":
            return sinusoids(n, config.width)
        return np.zeros((n, config.width), np.float32)

    def of_cls(self) -> Float[Array, "1 1 width"]:
        """Position 0, which is the same in every example."""
        return (self.cls[...] + self.positions(1))[None].astype(self.architecture.dtype)

    def table(self) -> Float[Array, "vocabulary_and_cls width"]:
        config = self.architecture
        tokens = self.tokens[...] * (config.width**0.5 if config.scale_embeddings else 1)
        return jnp.concatenate([tokens, self.cls[...][None]]) if config.has_cls else tokens

    def __call__(self, ids: Int[Array, "batch n"]) -> Float[Array, "batch n width"]:
        return (self.table()[ids] + self.positions(ids.shape[1])).astype(self.architecture.dtype)
