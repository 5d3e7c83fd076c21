"""The interface of an attention type, and the projections that all types share."""

import inspect
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from wideattn.model import rotary
from wideattn.model.architecture import Architecture
from wideattn.model.execution import Context
from wideattn.model.layers import RMSNorm, matrix, product

Heads = Float[Array, "batch heads n head_dim"]
Stream = Float[Array, "batch n width"]
Row = Float[Array, "batch 1 width"]


class Places(NamedTuple):
    """Where rows stand in their texts, if they do not count from 0."""

    at: Int[Array, "batch n"]
    limit: int
    """All are below it. A table of every position of a long context would be a large constant."""


# Finite, so that a row with nothing to attend to gives numbers and not NaN.
MASKED = -1e30


class Buffer(nnx.Variable):
    """An array that is drawn from the seed and saved with the weights, but never trained."""


def masked_softmax(scores: Float[Array, "... keys"], allowed: Bool[Array, "... keys"]) -> Array:
    """Softmax over the allowed keys, in float32 whatever the compute type."""
    return jax.nn.softmax(jnp.where(allowed, scores.astype(jnp.float32), MASKED))


def without_padding(x: Heads, context: Context) -> Heads:
    return jnp.where(context.valid[:, None, :, None], x, 0)


def scaled(q: Array) -> Array:
    return q * q.shape[-1] ** -0.5


def for_each_query(x: Array, heads: int, axis: int = 1) -> Array:
    """Keys, values or their weights, repeated for the consecutive heads that share them."""
    return x if x.shape[axis] == heads else jnp.repeat(x, heads // x.shape[axis], axis)


def head_projection(config: Architecture, rngs: nnx.Rngs, heads: int | None = None) -> nnx.Variable:
    """Heads come first: otherwise the fast readout spends most of its time transposing these."""
    shape = (config.width, heads or config.heads, config.head_dim)
    weight = matrix(rngs, shape, ("heads", None, "width"), 1, config.fan_in_initialised)
    return weight.replace(weight[...].transpose(1, 2, 0), input_axes=(2,))


def to_heads(z: Stream, weight: nnx.Variable) -> Heads:
    heads, head_dim, width = weight.shape  # flattened by hand, or a CPU transposes all of z
    rows = weight[...].reshape(heads * head_dim, width).astype(z.dtype)
    # Of a lone vector, a CPU would transpose the matrix at every call.
    flat = rows @ z[0, 0] if z.shape[:2] == (1, 1) else product(z, rows.T)
    return flat.reshape(*z.shape[:2], heads, head_dim).swapaxes(1, 2)


class Attention(nnx.Module):
    """The base of an attention type, which defines `attend`. The rest is optional.

    A type may add parameters in `__init__(self, architecture, rngs)`, and applies attention dropout
    with `context.noise.drop(weights, self.architecture.attention_dropout)`.

    A subclass of a built-in type has that type's fast readout and decoding cache only while it
    replaces none of its methods but `__init__`.
    """

    can_be_causal: ClassVar[bool] = False
    """It honours `architecture.causal`."""
    first_row_is_softmax: ClassVar[bool] = False
    """Row 0 is softmax attention over every position."""
    has_cache: ClassVar[bool] = False
    """It decodes from cached keys and values, as `Softmax` does."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = config
        self.query = head_projection(config, rngs)
        self.key = head_projection(config, rngs, config.key_heads)
        self.value = head_projection(config, rngs, config.key_heads)
        self.output = matrix(
            rngs,
            (config.heads, config.head_dim, config.width),
            ("heads", None, "width"),
            2,
            config.fan_in_initialised,
        )
        for name in ("query", "key", "value") if config.qkv_bias else ():
            zeros = jnp.zeros(getattr(self, name).shape[:2])
            setattr(self, f"{name}_bias", nnx.Param(zeros, axes=("heads", None), input_axes=None))
        if config.qk_norm:
            self.query_norm = RMSNorm(config.head_dim, config.norm_eps, axis=None)
            self.key_norm = RMSNorm(config.head_dim, config.norm_eps, axis=None)

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        """Each head's output. `context.valid` is false at padding.

        Their norm, rotary positions and CompleteP's scale are already in `q` and `k`. Keys and
        values that several heads share are repeated, so all three have the same shape.
        """
        raise NotImplementedError

    def __call__(self, z: Stream, context: Context) -> Stream:
        q, k, v = self.queries_of(z), self.keys_of(z), self.values_of(z)
        if not self.takes_shared_keys():
            k, v = for_each_query(k, q.shape[1]), for_each_query(v, q.shape[1])
        return self.merge_heads(self.attend(q, k, v, context).astype(z.dtype))

    def first_row(self, z: Stream, context: Context) -> Row:
        """Row 0 of the output. Override it if that can be had cheaply."""
        return self(z, context)[:, :1]

    def queries_of(
        self, z: Stream, places: Places | None = None, weight: nnx.Variable | None = None
    ) -> Heads:
        """The queries as `attend` gets them."""
        q = self._biased(self.project_queries(z, self.query if weight is None else weight), "query")
        if self.architecture.qk_norm:
            q = self.query_norm(q)
        q, scale = self._rotated(q, places), self.query_scale()
        return q if scale == 1 else q * scale

    def keys_of(
        self, z: Stream, places: Places | None = None, weight: nnx.Variable | None = None
    ) -> Heads:
        """The keys with their rotary positions, once for the heads that share them."""
        k = self._biased(to_heads(z, self.key if weight is None else weight), "key")
        return self._rotated(self.key_norm(k) if self.architecture.qk_norm else k, places)

    def values_of(self, z: Stream) -> Heads:
        return self._biased(to_heads(z, self.value), "value")

    def query_scale(self) -> float:
        """CompleteP's factor, with which scores are divided by head_dim and not by its root."""
        config = self.architecture
        is_scaled = config.completep and config.scale_every_attention and not config.qk_norm
        return config.head_dim**-0.5 if is_scaled else 1

    def project_queries(self, z: Stream, weight: nnx.Variable) -> Heads:
        return to_heads(z, weight)

    def _biased(self, x: Heads, name: str) -> Heads:
        if not self.architecture.qkv_bias:
            return x
        return x + getattr(self, f"{name}_bias")[...][:, None].astype(x.dtype)

    def _rotated(self, x: Heads, places: Places | None) -> Heads:
        config = self.architecture
        if config.positions != "rotary":
            return x
        if places is None:
            return rotary.rotated(x, rotary.waves(config.rotary, x.shape[2], config.head_dim))
        waves = jnp.asarray(rotary.waves(config.rotary, places.limit, config.head_dim))
        return rotary.rotated(x, waves[places.at[:, None]])

    def takes_shared_keys(self) -> bool:
        """Whether `attend` does without the copy of a key for each of its heads."""
        return False

    def merge_heads(self, heads: Heads) -> Stream:
        # Flattened by hand, since einsum orders the two axes so that the weight must be copied.
        flat = heads.swapaxes(1, 2).reshape(len(heads), heads.shape[2], -1)
        return product(flat, self.output[...].reshape(flat.shape[-1], -1))

    @classmethod
    def built_in(cls) -> type["Attention"]:
        """The nearest of its classes that is not a user's."""
        return next(one for one in cls.__mro__ if one.__module__.startswith("wideattn.model."))

    @classmethod
    def computes_as_built_in(cls) -> bool:
        """Whether it computes what `built_in` does, so that that type's shortcuts are exact."""
        methods = inspect.getmembers(cls.built_in(), inspect.isfunction)
        ours = (pair for pair in methods if pair[1].__module__.startswith("wideattn.model."))
        return all(getattr(cls, name) is method for name, method in ours if name != "__init__")

    @classmethod
    def has_exact_first_row(cls) -> bool:
        """A `first_row` that is inherited from a built-in type knows nothing of a new `attend`."""
        return cls.computes_as_built_in() or cls.first_row is not cls.built_in().first_row
