"""Laying texts out in rows of a few lengths, so that what they begin with is there only once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Text(NamedTuple):
    tokens: tuple[int, ...]
    scored: int
    """How many of its last tokens are asked for."""


@dataclass
class Row:
    """A tree of tokens, as `model.trees.Trees` has them."""

    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    asked: dict[tuple[int, int], list[int]] = field(default_factory=dict)
    """By a place in the row and the token that follows it, the texts that ask for that token."""


def rows(texts: Sequence[Text], numbers: Sequence[int], size: int, share: bool) -> Iterator[Row]:
    """Rows of up to `size` tokens for the texts of these `numbers`. Unless they `share`, one each.

    In sorted order, a text shares the most with the one before it.
    """
    row, path, previous = Row(), list[int](), tuple[int, ...]()
    for number in sorted(numbers, key=lambda number: texts[number].tokens[:-1]):
        tokens, scored = texts[number]
        read = tokens[:-1]
        common = _common(previous, read)
        if row.tokens and (not share or len(row.tokens) + len(read) - common > size):
            yield row
            row, common = Row(), 0
        new = range(len(row.tokens), len(row.tokens) + len(read) - common)
        path, previous = [*path[:common], *new], read
        row.tokens += read[common:]
        row.depths += range(common, len(read))
        row.ends += [0] * len(new)
        for place in path:
            row.ends[place] = len(row.tokens)
        for place, token in zip(path[-scored:], tokens[-scored:], strict=True):
            row.asked.setdefault((place, token), []).append(number)
    if row.tokens:
        yield row


def _common(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of what both begin with."""
    length = min(len(first), len(second))
    return next((n for n in range(length) if first[n] != second[n]), length)
