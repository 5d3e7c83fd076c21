"""A gated convolution of the embeddings, by which even one layer can read "not good"."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from wideattn.model.architecture import Architecture
from wideattn.model.layers import Dense

_CHANNELS = 64  # at most, so that it costs far less than a layer


def reach(config: Architecture) -> tuple[int, int]:
    """How many positions it reads before and after each one."""
    after = 0 if config.causal else (config.convolution - 1) // 2
    return config.convolution - 1 - after, after


class Convolution(nnx.Module):
    """It adds nothing at the start, so a pretrained model begins as it was."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture, by_fan_in = config, config.fan_in_initialised
        width, channels = config.width, min(_CHANNELS, config.width)
        self.down = Dense(width, channels, ("width", None), rngs, by_fan_in, bias=False)
        self.mix = Dense(config.convolution * channels, 2 * channels, (None, None), rngs, by_fan_in)
        self.up = Dense(channels, width, (None, "width"), rngs, by_fan_in, bias=False)
        self.up.kernel[...] = jnp.zeros((channels, width))

    def __call__(
        self, x: Float[Array, "batch n width"], valid: Bool[Array, "batch n"]
    ) -> Float[Array, "batch n width"]:
        """`x` with the convolution added. Padding reads as the zeros beyond the ends do."""
        config, n = self.architecture, x.shape[1]
        narrow = jnp.where(valid[..., None], self.down(x), 0)
        padded = jnp.pad(narrow, ((0, 0), reach(config), (0, 0)))
        windows = jnp.concatenate([padded[:, i : i + n] for i in range(config.convolution)], -1)
        return x + self.up(jax.nn.glu(self.mix(windows)))
