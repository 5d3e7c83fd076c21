"""The whole model: an encoder and a head."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int

from wideattn.errors import UserError
from wideattn.model.architecture import Architecture
from wideattn.model.dropout import NO_NOISE, Noise
from wideattn.model.encoder import Encoder
from wideattn.model.execution import PLAIN, Execution
from wideattn.model.heads import HEADS, Logits
from wideattn.model.tables import Tables


class Transformer(nnx.Module):
    def __init__(self, config: Architecture, rngs: nnx.Rngs, execution: Execution = PLAIN) -> None:
        self.architecture = config
        self.encoder = Encoder(config, rngs, execution)
        self.head = HEADS[config.head](config, rngs)

    def __call__(
        self,
        tokens: Int[Array, "batch *pair length"],
        noise: Noise = NO_NOISE,
        frozen: Tables | None = None,
    ) -> Logits:
        """Token 0 is padding, on the right. Without `noise`, dropout is off."""
        tokens, config = jnp.asarray(tokens), self.architecture
        self._check(tokens.shape)
        if config.inputs == 1:
            return self.head(self.encoder(tokens, noise, frozen))
        # The sequences of an example pass through the encoder as rows of one batch.
        batch, inputs, length = tokens.shape
        noise = jax.tree.map(jnp.ravel, noise.along(jnp.arange(inputs)))
        features = self.encoder(tokens.reshape(batch * inputs, length), noise, frozen)
        return self.head(features.reshape(batch, inputs, config.width))

    def _check(self, shape: tuple[int, ...]) -> None:
        config = self.architecture
        full = config.tokens_shape(1, config.length)
        if len(shape) != len(full) or shape[1:-1] != full[1:-1] or shape[-1] > config.length:
            axes = ", ".join(["batch", *map(str, full[1:-1]), "n"])
            raise UserError(
                f"Tokens must be [{axes}] with n <= data.length = {config.length}, not {shape}."
            )
