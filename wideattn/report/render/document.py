"""What a report is made of. All text here is plain; each format escapes it in its own way."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str
    strong: bool = False


class Bullets(NamedTuple):
    items: list[str]


class Table(NamedTuple):
    name: str
    cells: pd.DataFrame
    caption: str

    def header(self) -> list[str]:
        return [str(column) for column in self.cells.columns]

    def body(self) -> list[list[str]]:
        rows = self.cells.itertuples(index=False)
        return [["" if pd.isna(cell) else str(cell) for cell in row] for row in rows]


class Figure(NamedTuple):
    name: str
    drawing: Any
    """A `canvas.Drawing`."""
    caption: str


class Folded(NamedTuple):
    """A section that a page shows only when it is opened."""

    title: str
    blocks: list["Block"]


def counted(number: float, noun: str) -> str:
    return f"{number:,g} {noun}" if number == 1 else f"{number:,g} {noun}s"


Block = Heading | Paragraph | Bullets | Table | Figure | Folded


def unfolded(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Folded):
            yield Heading(block.title)
            yield from unfolded(block.blocks)
        else:
            yield block
