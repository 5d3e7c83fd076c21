"""The interface of an attention type, and the projections that all types share."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from wideattn.model.architecture import Architecture
from wideattn.model.context import Context, Layout
from wideattn.model.dropout import Noise
from wideattn.model.layers import matrix

Heads = Float[Array, "batch heads n head_dim"]
Stream = Float[Array, "batch n width"]
Row = Float[Array, "batch 1 width"]

# Finite, so that a row with nothing to attend to gives numbers and not NaN.
MASKED = -1e30


class Pattern(nnx.Variable):
    """Drawn from the seed and saved with the weights, but never trained."""


def masked_softmax(scores: Float[Array, "... keys"], allowed: Bool[Array, "... keys"]) -> Array:
    """In float32, whatever the compute type."""
    return jax.nn.softmax(jnp.where(allowed, scores.astype(jnp.float32), MASKED))


def without_padding(x: Heads, context: Context) -> Heads:
    return jnp.where(context.valid[:, None, :, None], x, 0)


def scaled(q: Array) -> Array:
    return q * q.shape[-1] ** -0.5


def head_projection(a: Architecture, rngs: nnx.Rngs) -> nnx.Variable:
    """Heads come first: otherwise the fast readout spends most of its time transposing these."""
    shape = (a.width, a.heads, a.head_dim)
    weight = matrix(rngs, shape, ("heads", None, "width"), 1, a.fan_in_initialised)
    return weight.replace(weight[...].transpose(1, 2, 0))


def to_heads(z: Stream, weight: nnx.Variable) -> Heads:
    heads, head_dim, width = weight.shape  # flattened by hand, or a CPU transposes all of z
    flat = z @ weight[...].reshape(heads * head_dim, width).astype(z.dtype).T
    return flat.reshape(*z.shape[:2], heads, head_dim).swapaxes(1, 2)


def projection_size(a: Architecture) -> int:
    return a.width * a.heads * a.head_dim


class Attention(nnx.Module):
    """A type defines `attend`. The rest is optional."""

    can_be_causal: ClassVar[bool] = False
    """It honours `architecture.causal`."""
    first_row_is_softmax: ClassVar[bool] = False
    """Row 0 is softmax attention over every position."""

    def __init__(self, a: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = a
        self.query = head_projection(a, rngs)
        self.key = head_projection(a, rngs)
        self.value = head_projection(a, rngs)
        self.output = matrix(
            rngs, (a.heads, a.head_dim, a.width), ("heads", None, "width"), 2, a.fan_in_initialised
        )

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        raise NotImplementedError

    def __call__(self, z: Stream, context: Context) -> Stream:
        q, k, v = (to_heads(z, weight) for weight in (self.query, self.key, self.value))
        return self.merge_heads(self.attend(q, k, v, context).astype(z.dtype))

    def first_row(self, z: Stream, context: Context) -> Row:
        """Row 0 of the output. Override it if that can be had cheaply."""
        return self(z, context)[:, :1]

    def merge_heads(self, heads: Heads) -> Stream:
        # Flattened by hand, since einsum orders the two axes so that the weight must be copied.
        flat = heads.swapaxes(1, 2).reshape(len(heads), heads.shape[2], -1)
        return flat @ self.output[...].reshape(flat.shape[-1], -1).astype(flat.dtype)

    # The built-in types have formulas for these. A user's type is measured by tracing it.

    @classmethod
    def parameters(cls, a: Architecture) -> int:
        state = jax.eval_shape(lambda: nnx.state(cls(a, nnx.Rngs(0)), nnx.Param))
        return sum(x.size for x in jax.tree.leaves(state))

    @classmethod
    def multiply_adds(cls, a: Architecture, n: int) -> int:
        """In matrix products, for one example of n positions, projections included."""

        def forward(z: Stream, valid: Array) -> Stream:
            return cls(a, nnx.Rngs(0))(z, Context(valid, Noise(), Layout()))

        z, valid = jax.ShapeDtypeStruct((1, n, a.width), a.dtype), jnp.ones((1, n), bool)
        return _products(jax.make_jaxpr(forward)(z, valid))

    @classmethod
    def first_row_multiply_adds(cls, a: Architecture, n: int) -> int:
        return cls.multiply_adds(a, n)


def _products(traced: Any) -> int:
    total = 0
    for step in traced.eqns:
        if step.primitive.name == "dot_general":
            count = step.outvars[0].aval.size
            for axis in step.params["dimension_numbers"][0][0]:
                count *= step.invars[0].aval.shape[axis]
            total += count
        inner = (value for value in step.params.values() if hasattr(value, "eqns"))
        total += step.params.get("length", 1) * sum(map(_products, inner))
    return total
