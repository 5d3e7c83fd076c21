"""Shapes: `LxH` is L layers of H heads."""

import re
from typing import NamedTuple

from wideattn.errors import UserError


class Shape(NamedTuple):
    layers: int
    heads: int

    @classmethod
    def parse(cls, text: str) -> "Shape":
        match = re.fullmatch(r"\s*([1-9]\d*)\s*[xX×]\s*([1-9]\d*)\s*", text)
        if not match:
            raise UserError(f'"{text}" is not a shape; write layers x heads, such as "6x8"')
        return cls(int(match[1]), int(match[2]))

    @property
    def total_heads(self) -> int:
        return self.layers * self.heads

    def __str__(self) -> str:
        return f"{self.layers}x{self.heads}"


def factorisations(total_heads: int) -> list[Shape]:
    """Every shape with this many heads in all, deepest first."""
    depths = range(total_heads, 0, -1)
    return [Shape(layers, total_heads // layers) for layers in depths if total_heads % layers == 0]
