"""Everything that defines a model's function and its parameters' shapes."""

from typing import Literal

from wideattn.config.schema import ModelConfig


class Architecture(ModelConfig):
    """The model's settings, a shape, and what the task feeds in and asks for."""

    layers: int
    heads: int
    vocabulary: int
    classes: int
    inputs: int = 1
    """2 for pairs, which share the encoder."""
    length: int
    """The longest input, before CLS."""
    classifier_dim: int
    dtype: Literal["float32", "bfloat16"]
    platform: str = "cpu"

    @property
    def positions(self) -> int:
        return self.length + 1

    @property
    def classifier_sizes(self) -> list[int]:
        narrower = [max(self.classifier_dim // 2, 1)] if self.inputs == 2 else []
        return [self.inputs * self.width, self.classifier_dim, *narrower, self.classes]

    @property
    def reads_one_row(self) -> bool:
        return self.fast_readout and self.pool == "cls"

    @property
    def full_layers(self) -> int:
        """Applications of a block that compute every row."""
        return self.layers - self.reads_one_row
