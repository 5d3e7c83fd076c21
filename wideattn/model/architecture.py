"""Everything that defines a model's function and its parameters' shapes."""

from typing import Literal

from wideattn.config.schema import ModelConfig


class Architecture(ModelConfig):
    """The model's settings, a shape, and what the task feeds in and asks for."""

    layers: int
    heads: int
    vocabulary: int
    classes: int
    length: int
    """The longest input, before CLS."""
    classifier_dim: int
    dtype: Literal["float32", "bfloat16"]

    @property
    def positions(self) -> int:
        return self.length + 1

    @property
    def reads_one_row(self) -> bool:
        return self.fast_readout and self.pool == "cls"
