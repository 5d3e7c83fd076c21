"""Tokens to vectors: a learned table, a learned CLS vector and fixed sinusoids."""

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


class Embedding(nnx.Module):
    def __init__(self, a: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = a
        table = jax.random.normal(rngs.params(), (a.vocabulary, a.width))
        self.tokens = nnx.Param(table, axes=("vocabulary", "width"))
        self.cls = nnx.Param(jnp.zeros(a.width), axes=("width",))

    def with_cls(self, tokens: Int[Array, "batch length"]) -> Int[Array, "batch n"]:
        """CLS is one more row of the table, and goes in front."""
        cls = self.architecture.vocabulary
        return jnp.pad(tokens.astype(jnp.int32), ((0, 0), (1, 0)), constant_values=cls)

    def of_cls(self) -> Float[Array, "1 1 width"]:
        """Position 0, which is the same in every example."""
        a = self.architecture
        return (self.cls[...] + sinusoids(1, a.width))[None].astype(a.dtype)

    def table(self) -> Float[Array, "vocabulary_and_cls width"]:
        a = self.architecture
        scale = a.width**0.5 if a.scale_embeddings else 1
        return jnp.concatenate([self.tokens[...] * scale, self.cls[...][None]])

    def __call__(self, ids: Int[Array, "batch n"]) -> Float[Array, "batch n width"]:
        a = self.architecture
        return (self.table()[ids] + sinusoids(ids.shape[1], a.width)).astype(a.dtype)
