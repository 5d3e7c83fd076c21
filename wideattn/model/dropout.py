"""Dropout as a hash of (seed, step, example, layer, site, coordinates).

A mask does not depend on the shape of the array that it is drawn for. So micro-batches, meshes,
padding, blocked attention and the fast readout all drop the very same elements. The hash is a few
integer operations that fuse into their consumer, far cheaper than `jax.random`'s.
"""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, UInt32


class Site(IntEnum):
    """The places where dropout is drawn, such as `ATTENTION_OUTPUT` and `MLP_OUTPUT`."""

    EMBEDDING = 0
    ATTENTION_WEIGHTS = 1
    ATTENTION_OUTPUT = 2
    MLP_HIDDEN = 3
    MLP_OUTPUT = 4
    WHOLE_TOKENS = 5
    HIDDEN_TOKENS = 6


def fold(key: ArrayLike, index: ArrayLike) -> UInt32[Array, "..."]:
    """A golden-ratio stride, then MurmurHash3's 32-bit finaliser."""
    stride = (jnp.asarray(index).astype(jnp.uint32) + 1) * jnp.uint32(0x9E3779B9)
    x = jnp.asarray(key).astype(jnp.uint32) + stride
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


class Noise(NamedTuple):
    """One key for each index of an array's leading axes; without keys, dropout is off."""

    keys: UInt32[Array, "*leading"] | None = None

    @classmethod
    def for_step(cls, seed: ArrayLike, step: ArrayLike, batch: int) -> "Noise":
        """The keys of one training step, for a batch of this many examples."""
        return cls(fold(fold(0, seed), step)).along(jnp.arange(batch))

    @property
    def is_training(self) -> bool:
        return self.keys is not None

    def drops(self, rate: float) -> bool:
        return self.is_training and rate > 0

    def at(self, index: ArrayLike) -> "Noise":
        """Independent keys for one layer or site."""
        return self if self.keys is None else Noise(fold(self.keys, index))

    def along(self, indices: Array) -> "Noise":
        """Keys with one more axis."""
        return self if self.keys is None else Noise(fold(self.keys[..., None], indices))

    def drop(
        self, x: Float[Array, "*leading_and_more"], rate: float, whole_rows: bool = False
    ) -> Array:
        """`x` under dropout. With `whole_rows`, its last axis is kept or dropped as one."""
        if not self.drops(rate):
            return x
        bits = self._bits(x.shape[:-1])[..., None] if whole_rows else self._bits(x.shape)
        return jnp.where(bits >= jnp.uint32(rate * 2**32), x * (1 / (1 - rate)), 0)

    def picks(self, shape: tuple[int, ...], rate: float) -> Bool[Array, "*shape"]:
        """Each element with this probability."""
        return self._bits(shape) < jnp.uint32(rate * 2**32)

    def gumbel(self, shape: tuple[int, ...]) -> Array:
        """Zeros without keys."""
        if self.keys is None:
            return jnp.zeros(shape)
        return -jnp.log(-jnp.log(((self._bits(shape) >> 9) + 0.5) / 2**23))

    def _bits(self, shape: tuple[int, ...]) -> UInt32[Array, "*shape"]:
        assert self.keys is not None
        bits = self.keys
        for size in shape[bits.ndim :]:
            bits = fold(bits[..., None], jnp.arange(size))
        return bits


NO_NOISE = Noise()
