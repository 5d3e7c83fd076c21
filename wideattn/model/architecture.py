"""Everything that defines a model's function and its parameters' shapes."""

import math
from typing import Literal

from wideattn.config.model import UNNORMALISED, ModelConfig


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
    def has_cls(self) -> bool:
        return self.pool != "none"

    @property
    def longest(self) -> int:
        """Positions, with CLS."""
        return self.length + self.has_cls

    @property
    def classifier_sizes(self) -> list[int]:
        if not self.has_cls:
            return [self.width, self.classes]
        narrower = [max(self.classifier_dim // 2, 1)] if self.inputs == 2 else []
        return [self.inputs * self.width, self.classifier_dim, *narrower, self.classes]

    @property
    def order(self) -> list[int]:
        """The layers as they are applied. By the declared length, so padding changes nothing."""
        loop, layers = self.loop, list(range(self.layers))
        if loop.repeats == 1:
            return layers
        repeats = max((self.length - 1).bit_length(), 1) if loop.repeats == "log" else loop.repeats
        end = self.layers - loop.after
        return layers[: loop.before] + layers[loop.before : end] * repeats + layers[end:]

    @property
    def reads_one_row(self) -> bool:
        return self.fast_readout and self.pool == "cls"

    @property
    def full_layers(self) -> int:
        """Applications of a block that compute every row."""
        return len(self.order) - self.reads_one_row

    @property
    def normalised(self) -> bool:
        return self.block not in UNNORMALISED

    @property
    def completep(self) -> bool:
        return self.parameterisation == "completep"

    @property
    def fan_in_initialised(self) -> bool:
        """Matrices start as N(0, 1 / fan-in), and not Xavier-uniform."""
        return self.completep or not self.normalised

    @property
    def residual(self) -> tuple[float, float]:
        """The weights of the stream and of a branch."""
        if not self.normalised:
            return math.sqrt(1 - self.shaped.gamma**2), self.shaped.gamma
        return 1, self.base_depth / len(self.order) if self.completep else 1

    @property
    def score_scale(self) -> float:
        """On softmax attention's scores, beside 1 / sqrt(head_dim)."""
        if self.block == "shaped" and self.shaped.temperature:
            return 1 / (self.shaped.tau0 * math.sqrt(self.width))
        return self.head_dim**-0.5 if self.completep and self.attention == "softmax" else 1
