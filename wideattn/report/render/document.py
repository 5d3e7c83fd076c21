"""What a report is made of. Text is plain, but for `commands`, and each format escapes it."""

import re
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


class Command(NamedTuple):
    purpose: str
    line: str


def pieces(heading: str) -> list[str]:
    """The parts between which a heading may wrap, so that a setting's name widens no column."""
    return re.split(r"(?<=[ ._])", heading)


class Table(NamedTuple):
    name: str
    cells: pd.DataFrame
    caption: str
    is_prose: bool = False
    """Its cells are texts, which wrap."""

    def header(self) -> list[str]:
        return [str(column) for column in self.cells.columns]

    def body(self) -> list[list[str]]:
        rows = self.cells.itertuples(index=False)
        return [["" if pd.isna(cell) else str(cell) for cell in row] for row in rows]

    def letters(self) -> int:
        """About how wide it is, if only its header wraps."""
        words = [max(pieces(name), key=len) for name in self.header()]
        return sum(max(map(len, column)) + 2 for column in zip(words, *self.body(), strict=True))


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


class Answer(NamedTuple):
    """A report's first screen, with which its command also ends."""

    sentence: str
    figure: Figure | None
    table: Table | None
    qualifications: list[str]
    next_step: Command | None

    def parts(self) -> list["Block"]:
        notes = Bullets(self.qualifications) if self.qualifications else None
        parts = Paragraph(self.sentence, strong=True), self.figure, self.table, notes
        return [part for part in (*parts, self.next_step) if part is not None]


Block = Heading | Paragraph | Bullets | Command | Table | Figure | Folded | Answer


def unfolded(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Folded):
            yield Heading(block.title)
            yield from unfolded(block.blocks)
        elif isinstance(block, Answer):
            yield from block.parts()
        else:
            yield block
