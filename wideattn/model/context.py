"""What every layer is told beside its input: the padding, the noise and the layout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from wideattn.model.dropout import Noise

Axes = tuple[str | None, ...]
Carry = TypeVar("Carry")


class Layout:
    """Where arrays live, in terms of logical axes. This one leaves them where they are."""

    def constrain(self, x: Array, *axes: str | None) -> Array:
        return x

    def on_shards(
        self, function: Callable[..., Array], inputs: Sequence[Axes], output: Axes
    ) -> Callable[..., Array]:
        """Runs `function` on each device's own part of its inputs."""
        return function

    def through_layers(
        self, apply: Callable[[Any, Carry], Carry], layers: Any, carry: Carry
    ) -> Carry:
        """Applies stacked layers in turn. Every array of `carry` has the batch axis first."""
        return jax.lax.scan(lambda carry, layer: (apply(layer, carry), None), carry, layers)[0]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Context:
    valid: Bool[Array, "batch n"]
    """False at padding. Position 0 is always valid."""
    noise: Noise
    layout: Layout = field(metadata={"static": True})

    def at(self, index: ArrayLike) -> "Context":
        """The same, with independent noise for one layer or site."""
        return replace(self, noise=self.noise.at(index))
