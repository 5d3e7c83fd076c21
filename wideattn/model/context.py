"""What every layer is told beside its input: the padding, the noise, and how it is run."""

from dataclasses import dataclass, field, replace

import jax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from wideattn.model.dropout import NO_NOISE, Noise
from wideattn.model.execution import PLAIN, Execution, Layout


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Context:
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
