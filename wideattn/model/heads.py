"""Heads: from the backbone's features to logits. An objective names the one that it needs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from wideattn.model import blocks
from wideattn.model.architecture import Architecture
from wideattn.model.layers import Dense, product

Logits = Float[Array, "batch *length classes"]


class Unembedding(NamedTuple):
    """The last layer of a language model, with every multiplier folded into its kernel."""

    kernel: Float[Array, "width classes"]
    bias: Float[Array, " classes"] | None = None

    def __call__(self, features: Float[Array, "... width"]) -> Float[Array, "... classes"]:
        logits = product(features, self.kernel).astype(jnp.float32)
        return logits if self.bias is None else logits + self.bias


class Head(nnx.Module):
    """The base of all heads: a last linear layer, of so many `inputs`."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs, inputs: int) -> None:
        self.architecture = config
        bias = blocks.type_of(config.block).has_biases
        axes = ("width" if config.pool == "none" else None, None)  # FSDP splits a large vocabulary
        self.logits = Dense(inputs, config.classes, axes, rngs, bias=bias)
        if config.completep:  # the last matrix keeps its size and its rate, and its input is scaled
            drawn = jax.random.normal(rngs.params(), (inputs, config.classes))
            self.logits.kernel = nnx.Param(drawn * config.base_width**-0.5, axes=axes)
        if config.denoising:
            axes = ("width", None)
            self.token_logits = Dense(config.width, config.vocabulary, axes, rngs, config.completep)

    def __call__(self, features: Float[Array, "batch *length features"]) -> Logits:
        if self.architecture.completep:
            features *= self.architecture.base_width / features.shape[-1]
        return self.logits(features).astype(jnp.float32)


class Classifier(Head):
    """One hidden layer on the pooled vector."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        size = config.classifier_dim
        self.hidden = Dense(config.width, size, ("width", None), rngs, config.completep)
        super().__init__(config, rngs, size)

    def __call__(self, features: Float[Array, "batch width"]) -> Logits:
        return super().__call__(jax.nn.relu(self.hidden(features)))


class PairClassifier(Head):
    """Two hidden layers on the two pooled vectors, side by side."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        joined, size = (4 if config.compare_pairs else 2) * config.width, config.classifier_dim
        narrower = max(size // 2, 1)
        self.hidden = Dense(joined, size, ("width", None), rngs, config.completep)
        self.narrow = Dense(size, narrower, (None, None), rngs, config.completep)
        super().__init__(config, rngs, narrower)

    def __call__(self, features: Float[Array, "batch 2 width"]) -> Logits:
        if self.architecture.compare_pairs:
            first, second = jnp.split(features, 2, axis=1)
            features = jnp.concatenate([features, jnp.abs(first - second), first * second], axis=1)
        x = jax.nn.relu(self.hidden(features.reshape(len(features), -1)))
        return super().__call__(jax.nn.relu(self.narrow(x)))


class Linear(Head):
    """A head with no hidden layer, as suits a pretrained encoder and every position."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs, config.width)


HEADS: dict[str, type[Classifier | PairClassifier | Linear]] = {
    "classifier": Classifier,
    "pair": PairClassifier,
    "linear": Linear,
    "per-position": Linear,
}
