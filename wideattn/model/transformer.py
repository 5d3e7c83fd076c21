"""The whole model: a backbone and a head."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from wideattn.model import attention
from wideattn.model.architecture import Architecture
from wideattn.model.backbone import Backbone
from wideattn.model.dropout import NO_NOISE, Noise
from wideattn.model.execution import PLAIN, Execution
from wideattn.model.heads import HEADS, Logits, Unembedding
from wideattn.model.tables import Tables


class Transformer(nnx.Module):
    """A Flax module, whose weights are drawn from `rngs`."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs, execution: Execution = PLAIN) -> None:
        attention.check_can_build(config)
        self.architecture = config
        self.backbone = Backbone(config, rngs, execution)
        if not config.tie_embeddings:
            self.head = HEADS[config.head](config, rngs)

    def __call__(
        self,
        tokens: Int[Array, "batch *pair length"],
        noise: Noise = NO_NOISE,
        frozen: Tables | None = None,
    ) -> Logits:
        """The logits. Token 0 is padding, on the right. Without `noise`, dropout is off."""
        tokens = self._checked(tokens)
        features = self.backbone(*self._as_rows(tokens, noise), frozen)
        return self.logits_of(self._by_example(features))

    def hidden_states(
        self, tokens: Int[Array, "batch *pair length"]
    ) -> list[Float[Array, "batch *pair n width"]]:
        """The stream before the first layer and after each, without dropout or the final norm.

        Unless `pool` is "none", position 0 is CLS, and the tokens follow it. A looped layer has an
        entry for each time that it is applied.
        """
        tokens = self._checked(tokens)
        ids, context = self.backbone.begin(tokens.reshape(-1, tokens.shape[-1]))
        embedded = self.backbone.embed(ids, context)
        last, earlier = self.backbone.layers(embedded, context, observe=lambda x: x)
        return [self._by_example(stream) for stream in (*earlier, last)]

    def logits_of(self, features: Float[Array, "batch *length features"]) -> Logits:
        if self.architecture.tie_embeddings:
            return self.unembedding()(features)
        return self.head(features)

    def unembedding(self) -> Unembedding:
        """The last layer of a model with a target at every position."""
        config = self.architecture
        base_width = config.base_width if config.completep else config.width
        scale = base_width / config.width
        if config.tie_embeddings:
            # Logits start as small as untied ones. Class c is token c + 1.
            scale /= config.embedding_std * base_width**0.5
            return Unembedding(scale * self.backbone.embedding.tokens[1:].T)
        last = self.head.logits
        return Unembedding(scale * last.kernel[...], last.bias[...] if last.has_bias else None)

    def with_token_logits(
        self, tokens: Int[Array, "batch *pair length"], noise: Noise
    ) -> tuple[Logits, Float[Array, "batch *pair length vocabulary"]]:
        """The logits, and for denoising those of the token at each position."""
        pooled, each = map(
            self._by_example, self.backbone.pooled_and_each(*self._as_rows(tokens, noise))
        )
        return self.head(pooled), self.head.token_logits(each).astype(jnp.float32)

    def _as_rows(self, tokens: Array, noise: Noise) -> tuple[Int[Array, "rows length"], Noise]:
        """The sequences of an example pass through the backbone as rows of one batch."""
        inputs = self.architecture.inputs
        if inputs == 1:
            return tokens, noise
        noise = jax.tree.map(jnp.ravel, noise.along(jnp.arange(inputs)))
        return tokens.reshape(-1, tokens.shape[-1]), noise

    def _by_example(self, rows: Array) -> Array:
        inputs = self.architecture.inputs
        return rows if inputs == 1 else rows.reshape(-1, inputs, *rows.shape[1:])

    def _checked(self, tokens: Array) -> Array:
        config = self.architecture
        if not isinstance(tokens, jax.core.Tracer):  # a lookup would clamp an id, and say nothing
            known = np.asarray(tokens)
            if ((known < 0) | (known >= config.vocabulary)).any():
                raise ValueError(f"Tokens must be from 0 to {config.vocabulary - 1}.")
        tokens = jnp.asarray(tokens)
        shape = tokens.shape
        full = config.tokens_shape(1, config.length)
        if len(shape) != len(full) or shape[1:-1] != full[1:-1] or shape[-1] > config.length:
            axes = ", ".join(["batch", *map(str, full[1:-1]), "n"])
            raise ValueError(
                f"Tokens must be [{axes}] with n <= length = {config.length}, not {shape}."
            )
        return tokens
