"""How a model is run. Nothing here changes its function, but for rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from wideattn.model.dropout import NO_NOISE, Noise

Axes = tuple[str | None, ...]
Carry = TypeVar("Carry")
Layer = Callable[[Carry, Any], tuple[Carry, None]]


@dataclass(frozen=True)
class Layout:
    """Where arrays live, in terms of logical axes. This one leaves them where they are."""

    def constrain(self, x: Array, *axes: str | None) -> Array:
        return x

    def parts(self, axis: str) -> int:
        """The number of parts that a logical axis is split into."""
        return 1

    def on_shards(
        self, function: Callable[..., Array], inputs: Sequence[Axes], output: Axes
    ) -> Callable[..., Array]:
        """Runs `function` on each device's own part of its inputs."""
        return function

    def scan_layers(
        self, apply: Layer[Carry], carry: Carry, layers: Any, unroll: bool
    ) -> tuple[Carry, None]:
        """As `jax.lax.scan`, without outputs. Every array of `carry` has the batch axis first."""
        return jax.lax.scan(apply, carry, layers, unroll=unroll)


@dataclass(frozen=True)
class Execution:
    platform: str = "cpu"
    kernel: str = "blocked"
    """Of softmax attention."""
    remat: bool = False
    layout: Layout = Layout()
    unroll: bool = False
    """The layers are compiled one by one. A loop copies all that its gradient needs, twice."""
    length_multiple: int = 1
    """The stream is padded to a multiple of this once, and not by a copy before each product."""


PLAIN = Execution()
"""It runs on any device."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Context:
    """What every layer is told beside its input."""

    valid: Bool[Array, "batch n"]
    """False at padding. Position 0 is always valid."""
    noise: Noise = NO_NOISE
    execution: Execution = field(default=PLAIN, metadata={"static": True})

    @property
    def layout(self) -> Layout:
        return self.execution.layout

    def at(self, index: ArrayLike) -> "Context":
        """The same, with independent noise for one layer or site."""
        return replace(self, noise=self.noise.at(index))
