"""Shapes: `LxH` is L layers of H heads."""

import math
import re
from typing import NamedTuple

from wideattn.model.settings.section import MOST_HEADS, MOST_LAYERS
from wideattn.system.errors import UserError

PATTERN = re.compile(r"\s*([1-9]\d*)\s*[xX×]\s*([1-9]\d*)\s*")


class Shape(NamedTuple):
    layers: int
    heads: int

    @classmethod
    def parse(cls, text: str) -> "Shape":
        match = PATTERN.fullmatch(text)
        if not match:
            raise UserError(f'"{text}" is not a shape; write layers x heads, such as "6x8"')
        return cls(int(match[1]), int(match[2])).checked()

    def checked(self) -> "Shape":
        if self.layers > MOST_LAYERS or self.heads > MOST_HEADS:
            raise UserError(
                f"the shape {self} is past the limit of {MOST_LAYERS:,} layers of "
                f"{MOST_HEADS:,} heads"
            )
        return self

    @property
    def total_heads(self) -> int:
        return self.layers * self.heads

    def __str__(self) -> str:
        return f"{self.layers}x{self.heads}"


def factorisations(total_heads: int) -> list[Shape]:
    """Every shape with this many heads in all, deepest first."""
    depths = range(total_heads, 0, -1)
    return [Shape(layers, total_heads // layers) for layers in depths if total_heads % layers == 0]


class Proportions(NamedTuple):
    """What the weights that are held equal depend on, beside the shape and the width."""

    head_dim: int
    mlp_ratio: float
    queries_per_key: int
    mlp_matrices: int
    outer_rows: int = 0
    """Under hold = "total": the weights outside the layers, such as embeddings, over the width."""
    layer_rows: int = 0
    """Likewise, those of one layer's norms and biases."""

    @property
    def attention_matrices(self) -> float:
        """Those of queries and output, and the smaller ones of keys and values."""
        return 2 + 2 / self.queries_per_key

    def block_weights(self, shape: Shape, width: int, mlp_dim: int) -> int:
        """Kaplan et al.'s N (arXiv 2001.08361): the blocks' matrices, without embeddings."""
        attention = self.attention_matrices * shape.heads * self.head_dim
        return round(shape.layers * width * (attention + self.mlp_matrices * mlp_dim))

    def weights(self, shape: Shape, width: int, mlp_dim: int) -> int:
        rows = self.outer_rows + shape.layers * self.layer_rows
        return self.block_weights(shape, width, mlp_dim) + rows * width

    @property
    def _squares(self) -> float:
        """A layer's weights over width², where the heads together are as wide as the stream."""
        return self.attention_matrices + self.mlp_matrices * self.mlp_ratio

    def layers_for(self, aspect_ratio: float, budget: int) -> int:
        """The depth at which width / layers comes nearest to the ratio."""
        exact = (budget / self._squares / aspect_ratio**2) ** (1 / 3)
        if self.outer_rows:  # the root of layers³ + 3 p layers = exact³
            p = self.outer_rows / self._squares / aspect_ratio / 3
            exact = 2 * p**0.5 * math.sinh(math.asinh(exact**3 / 2 / p**1.5) / 3)
        fewer = max(math.floor(exact), 1)
        return fewer + 1 if exact**2 > fewer * (fewer + 1) else fewer

    def shape_for(self, layers: int, budget: int) -> Shape:
        """The shape of this depth whose heads together are about as wide as the stream."""
        width = _root(self._squares, self.outer_rows / layers, budget / layers)
        groups = width / self.head_dim / self.queries_per_key
        return Shape(layers, max(round(groups), 1) * self.queries_per_key).checked()

    def width_for(self, shape: Shape, budget: int, multiple: int | None) -> tuple[int, int]:
        """The width and the MLP size that come nearest to the budget."""
        # A layer has attention × width + mlp × width² weights.
        attention = self.attention_matrices * shape.heads * self.head_dim
        attention += self.layer_rows + self.outer_rows / shape.layers
        a_layer = budget / shape.layers
        exact = _root(self.mlp_matrices * self.mlp_ratio, attention, a_layer)
        if self.outer_rows:
            return self._within_a_hundredth(exact, attention, a_layer, multiple or 8)
        if multiple:  # the MLP makes up for what rounding does to the width
            width = _nearest(exact, multiple)
            return width, _nearest((a_layer / width - attention) / self.mlp_matrices, multiple)
        for step in (8, 2):  # a multiple of 8 is faster, if it is near
            width = _nearest(exact, step)
            mlp_dim = _nearest(width * self.mlp_ratio, 1)
            if abs(self.block_weights(shape, width, mlp_dim) / budget - 1) <= 0.01:
                break
        return width, mlp_dim

    def _within_a_hundredth(
        self, exact: float, rows: float, a_layer: float, multiple: int
    ) -> tuple[int, int]:
        """The roundest sizes at which a layer has its weights, and its MLP about its ratio."""
        steps = [step for step in range(multiple, 0, -1) if multiple % step == 0]
        for step in (step for step in steps if step % 2 == 0):
            width = _nearest(exact, step)
            wanted = (a_layer / width - rows) / self.mlp_matrices
            if 3 / 4 <= wanted / (self.mlp_ratio * width) <= 4 / 3:
                break
        for step in steps:
            mlp_dim = _nearest(wanted, step)
            if abs(width * (rows + self.mlp_matrices * mlp_dim) / a_layer - 1) < 0.009:
                break
        return width, mlp_dim


def _root(square: float, linear: float, total: float) -> float:
    """The positive x at which square × x² + linear × x = total."""
    return (math.sqrt(linear**2 + 4 * square * total) - linear) / (2 * square)


def _nearest(size: float, multiple: int) -> int:
    return max(round(size / multiple), 1) * multiple
