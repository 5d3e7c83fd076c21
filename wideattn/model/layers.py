"""Parameters that name their logical axes, and the plain layers made of them."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from wideattn.model.execution import Axes

LAYER_NORM_EPS = 1e-6
_KEPT = "kept"  # marks an array that `recomputed` stores


def matrix(
    rngs: nnx.Rngs, shape: tuple[int, ...], axes: Axes, inputs: int = 1, by_fan_in: bool = False
) -> nnx.Param:
    """Xavier-uniform or N(0, 1 / fan-in). Its rows are the first `inputs` axes, flattened."""
    flat = (math.prod(shape[:inputs]), math.prod(shape[inputs:]))
    input_axes = tuple(range(inputs))
    if by_fan_in:
        drawn = jax.random.normal(rngs.params(), shape) * flat[0] ** -0.5
        return nnx.Param(drawn, axes=axes, input_axes=input_axes, fan_in=flat[0])
    drawn = nnx.initializers.xavier_uniform()(rngs.params(), flat)
    return nnx.Param(drawn.reshape(shape), axes=axes, input_axes=input_axes)


def product(x: Float[Array, "... inputs"], kernel: Float[Array, "inputs outputs"]) -> Array:
    """`x @ kernel`, in the type of `x`.

    A GPU multiplies bfloat16 only in multiples of 8. XLA would pad other sizes by a copy of its
    own for each use, where padding that is written here joins the kernel before it.

    A CPU, which computes in float32, needs `x` as a matrix. Otherwise it transposes the output's
    whole gradient to get the kernel's, which took two fifths of a small Llama's step.
    """
    inputs, outputs = kernel.shape
    kernel = kernel.astype(x.dtype)
    if x.dtype != jnp.bfloat16:
        return (x.reshape(-1, inputs) @ kernel).reshape(*x.shape[:-1], outputs)
    if inputs % 8 == outputs % 8 == 0:
        return x @ kernel
    x = checkpoint_name(jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -inputs % 8)]), _KEPT)
    return (x @ jnp.pad(kernel, ((0, -inputs % 8), (0, -outputs % 8))))[..., :outputs]


class Dense(nnx.Module):
    """A linear layer. The names of its two axes say how a mesh splits its matrix."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        axes: Axes,
        rngs: nnx.Rngs,
        by_fan_in: bool = False,
        bias: bool = True,
    ) -> None:
        self.kernel = matrix(rngs, (inputs, outputs), axes, 1, by_fan_in)
        self.has_bias = bias
        if bias:
            self.bias = nnx.Param(jnp.zeros(outputs), axes=axes[1:])

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        y = product(x, self.kernel[...])
        return y + self.bias[...].astype(x.dtype) if self.has_bias else y


class LayerNorm(nnx.Module):
    """Layer normalisation, with a scale and a bias."""

    def __init__(self, width: int, eps: float = LAYER_NORM_EPS) -> None:
        self.eps = eps
        self.scale = nnx.Param(jnp.ones(width), axes=("width",))
        self.bias = nnx.Param(jnp.zeros(width), axes=("width",))

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        return recomputed(partial(_normalised, self.eps))(x, self.scale[...], self.bias[...])


class RMSNorm(nnx.Module):
    def __init__(self, width: int, eps: float = LAYER_NORM_EPS, axis: str | None = "width") -> None:
        self.eps = eps
        self.scale = nnx.Param(jnp.ones(width), axes=(axis,))

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        return recomputed(partial(_rescaled, self.eps))(x, self.scale[...])


def recomputed(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function`, whose gradient keeps only its inputs, matrix products and norms' statistics.

    The rest is cheaper to compute again than to store.
    """
    policies = jax.checkpoint_policies
    kept = policies.save_only_these_names(_KEPT)
    return jax.checkpoint(
        function, policy=policies.save_from_both_policies(policies.dots_saveable, kept)
    )


def _normalised(eps: float, x: Float[Array, "... width"], scale: Array, bias: Array) -> Array:
    centred = x - checkpoint_name(x.mean(-1, jnp.float32, keepdims=True), _KEPT)
    variance = checkpoint_name((centred**2).mean(-1, keepdims=True), _KEPT)
    return (centred * jax.lax.rsqrt(variance + eps) * scale + bias).astype(x.dtype)


def _rescaled(eps: float, x: Float[Array, "... width"], scale: Array) -> Array:
    mean_square = checkpoint_name((x.astype(jnp.float32) ** 2).mean(-1, keepdims=True), _KEPT)
    return (x * jax.lax.rsqrt(mean_square + eps) * scale).astype(x.dtype)
