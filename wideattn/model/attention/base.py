"""The interface of an attention type, and the projections that all types share."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from wideattn.model.architecture import Architecture
from wideattn.model.context import Context
from wideattn.model.layers import project, xavier

Heads = Float[Array, "batch heads n head_dim"]
Stream = Float[Array, "batch n width"]
Row = Float[Array, "batch 1 width"]

# Finite, so that a row with nothing to attend to gives numbers and not NaN.
MASKED = -1e30


def masked_softmax(scores: Float[Array, "... keys"], allowed: Bool[Array, "... keys"]) -> Array:
    """In float32, whatever the compute type."""
    return jax.nn.softmax(jnp.where(allowed, scores.astype(jnp.float32), MASKED))


def head_projection(a: Architecture, rngs: nnx.Rngs) -> nnx.Param:
    return xavier(rngs, (a.width, a.heads, a.head_dim), ("width", "heads", None))


def to_heads(z: Stream, weight: nnx.Variable) -> Heads:
    return project("bne,ehd->bhnd", z, weight)


class Attention(nnx.Module):
    """A type defines `attend`, and may define a cheaper `first_row`."""

    def __init__(self, a: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = a
        self.query = head_projection(a, rngs)
        self.key = head_projection(a, rngs)
        self.value = head_projection(a, rngs)
        self.output = xavier(rngs, (a.heads, a.head_dim, a.width), ("heads", None, "width"), 2)

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        raise NotImplementedError

    def __call__(self, z: Stream, context: Context) -> Stream:
        q, k, v = (to_heads(z, weight) for weight in (self.query, self.key, self.value))
        return self.merge_heads(self.attend(q, k, v, context))

    def first_row(self, z: Stream, context: Context) -> Row:
        return self(z, context)[:, :1]

    def merge_heads(self, heads: Heads) -> Stream:
        return project("bhnd,hde->bne", heads, self.output)

    @classmethod
    def parameters(cls, a: Architecture) -> int:
        return 4 * a.width * a.heads * a.head_dim

    @classmethod
    def multiply_adds(cls, a: Architecture, n: int) -> int:
        """For one example of n positions, projections included."""
        raise NotImplementedError

    @classmethod
    def first_row_multiply_adds(cls, a: Architecture, n: int) -> int:
        return cls.multiply_adds(a, n)
