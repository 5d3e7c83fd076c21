"""Rotary positions (arXiv 2104.09864), with the scalings by which a context is stretched."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wideattn.model.settings.definition import Rotary


def frequencies(rotary: Rotary, head_dim: int) -> Float[np.ndarray, " half"]:
    """The angle by which each pair of channels turns from one position to the next."""
    half = head_dim // 2
    plain = rotary.base ** -(np.arange(half) / max(half, 1))
    if rotary.scaling == "llama3":
        turns = plain * rotary.original_length / (2 * math.pi)
        slowed = np.interp(turns, [rotary.slow_turns, rotary.fast_turns], [1, 0])
    elif rotary.scaling == "yarn":  # likewise, but linear in the channel and not in its turns
        first, last = (
            half * math.log(rotary.original_length / (2 * math.pi * turns), rotary.base)
            for turns in (rotary.fast_turns, rotary.slow_turns)
        )
        first, last = max(math.floor(first), 0), min(math.ceil(last), head_dim - 1)
        slowed = np.interp(np.arange(half), [first, max(last, first + 1e-3)], [0, 1])
    else:
        slowed = np.ones(half)
    return plain * (1 - slowed + slowed / rotary.factor)


def size(rotary: Rotary) -> float:
    """YaRN also lengthens queries and keys, which sharpens attention."""
    return 1 + 0.1 * math.log(rotary.factor) if rotary.scaling == "yarn" else 1


def waves(rotary: Rotary, n: int, head_dim: int) -> Float[np.ndarray, "n 2 half"]:
    """The cosines and the sines of the first `n` positions."""
    # In NumPy's float64: a float32 angle in the thousands has lost three digits.
    angles = np.arange(n)[:, None] * frequencies(rotary, head_dim)
    return (size(rotary) * np.stack([np.cos(angles), np.sin(angles)], 1)).astype(np.float32)


def rotated(
    x: Float[Array, "... n head_dim"], waves: Float[Array | np.ndarray, "... n 2 half"]
) -> Float[Array, "... n head_dim"]:
    """Channels i and i + half turn together. An odd last one stays."""
    half = x.shape[-1] // 2
    cos, sin = waves[..., 0, :], waves[..., 1, :]
    first, second, rest = jnp.split(x, [half, 2 * half], -1)
    turned = [first * cos - second * sin, second * cos + first * sin, rest]
    return jnp.concatenate(turned, -1).astype(x.dtype)
