"""Attention from blocks of queries to a few keys each, which the sparse types share."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wideattn.model.attention.base import Heads, masked_softmax, scaled
from wideattn.model.dropout import Noise

Blocks = Float[Array, "batch heads blocks size head_dim"]


class Keys(NamedTuple):
    """What each block of queries sees. An axis of size 1 is shared."""

    k: Blocks
    v: Blocks
    allowed: Bool[Array, "batch #heads #blocks #queries size"]

    def only(self, mask: Bool[Array | np.ndarray, "... #blocks #queries size"]) -> "Keys":
        return self._replace(allowed=self.allowed & mask)


def count(n: int, size: int) -> int:
    return math.ceil(n / size)


def in_blocks(x: Array, size: int) -> Array:
    """[batch, heads, n, ...] to [batch, heads, blocks, size, ...], filled up with zeros."""
    filler = [(0, 0)] * x.ndim
    filler[2] = (0, -x.shape[2] % size)
    return jnp.pad(x, filler).reshape(*x.shape[:2], -1, size, *x.shape[3:])


def in_sequence(x: Array, n: int) -> Array:
    return x.reshape(*x.shape[:2], -1, *x.shape[4:])[:, :, :n]


def own_block(k: Heads, v: Heads, valid: Bool[Array, "batch n"], size: int) -> Keys:
    return Keys(
        in_blocks(k, size), in_blocks(v, size), in_blocks(valid[:, None], size)[..., None, :]
    )


def shifted(keys: Keys, by: int) -> Keys:
    """For each block, the one `by` places on. Beyond either end there is nothing."""
    other = np.arange(blocks := keys.k.shape[2]) + by
    rolled = jax.tree.map(lambda x: jnp.roll(x, -by, 2), keys)
    return rolled.only(((other >= 0) & (other < blocks))[:, None, None])


def gathered(keys: Keys, chosen: Int[Array, "heads blocks"]) -> Keys:
    """For each head and block, the one chosen. Beyond the end there is nothing."""
    index = chosen[None, :, :, None, None]
    return jax.tree.map(lambda x: jnp.take_along_axis(x, index, 2, mode="fill", fill_value=0), keys)


def at_positions(k: Heads, v: Heads, valid: Bool[Array, "batch n"], where: np.ndarray) -> Keys:
    """The same keys for every block."""
    return Keys(k[:, :, None, where], v[:, :, None, where], valid[:, None, None, None, where])


def attend(q: Heads, size: int, groups: list[Keys], noise: Noise, dropout: float) -> Heads:
    """One softmax over all the groups, which are never copied side by side."""
    queries = in_blocks(scaled(q), size)
    scores = [queries @ keys.k.mT for keys in groups]
    allowed = [
        jnp.broadcast_to(keys.allowed, s.shape) for keys, s in zip(groups, scores, strict=True)
    ]
    weights = masked_softmax(jnp.concatenate(scores, -1), jnp.concatenate(allowed, -1))
    ends = np.cumsum([s.shape[-1] for s in scores])[:-1]
    parts = jnp.split(noise.drop(weights, dropout).astype(q.dtype), ends, -1)
    out = sum(part @ keys.v for part, keys in zip(parts, groups, strict=True))
    return in_sequence(jnp.asarray(out), q.shape[2])
