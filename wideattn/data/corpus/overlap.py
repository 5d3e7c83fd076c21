"""Finding held-out text in training text, so that it is not both trained on and scored."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, UInt64

from wideattn.data.splits import Keys

LONG = 100
"""The fewest bytes of a shared passage, without its spacing: about twenty English words."""
CONTEXT = 4 * LONG
"""Characters of the text around, by which a passage is found that crosses a piece's end."""
_MOST_HASHES = 2**24
_CHANCE = 40  # bytes; two different paragraphs may well begin or end alike for so many
_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse
_BLOCK, _START = 2**16, 16


def _powers(base: int) -> Keys:
    return np.cumprod(np.full(_BLOCK + LONG, base, np.uint64))


_RISING, _FALLING = _powers(_BASE), _powers(pow(_BASE, -1, 2**64))


def _hashes(content: bytes, length: int = LONG) -> tuple[Keys, Int[np.ndarray, " bytes"]]:
    """A rolling hash of each `length` bytes that are no spacing, and where those bytes stand."""
    lowered = np.frombuffer(content.lower(), np.uint8)
    places = np.flatnonzero(lowered > ord(" "))
    kept, each = lowered[places], [np.zeros(0, np.uint64)]
    for start in range(0, len(kept) - length + 1, _BLOCK):
        block = kept[start : start + _BLOCK + length - 1]
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(block * _RISING[: len(block)])])
        each.append((sums[length:] - sums[:-length]) * _FALLING[: len(block) - length + 1])
    return np.concatenate(each), places


def occurring(passages: Sequence[str], parts: Iterable[str]) -> list[bool]:
    """Whether each passage, or its last `LONG` bytes, is in the text that has these parts."""

    def letters(text: str) -> bytes:
        return text.encode().lower().translate(None, bytes(range(ord(" ") + 1)))

    wanted = [letters(passage)[-LONG:] for passage in passages]
    # A hash of a passage's start says where to compare the whole.
    by_start: dict[int, dict[int, set[bytes]]] = {}
    for one in filter(None, wanted):
        length = min(1 << (len(one).bit_length() - 1), _START)
        start = int(_hashes(one[:length], length)[0][0])
        by_start.setdefault(length, {}).setdefault(start, set()).add(one)
    found, text = set[bytes](), b""
    for part in parts:
        text = text[-LONG:] + letters(part)
        for length, starts in by_start.items():
            hashes, known = _hashes(text, length)[0], np.array(list(starts), np.uint64)
            for at in np.flatnonzero(pd.Index(known).get_indexer(hashes) >= 0).tolist():
                found.update(one for one in starts[int(hashes[at])] if text.startswith(one, at))
    return [one in found for one in wanted]


class Passages:
    """The long passages of some texts. Spacing and the case of ASCII letters do not count."""

    def __init__(self, texts: Iterable[str], size: int) -> None:
        """`size` is about how many bytes they have. Of many, only every so many hashes are kept."""
        self._stride = min(math.ceil((size + 1) / _MOST_HASHES), LONG)
        each = [_hashes(text.encode())[0][:: self._stride].copy() for text in texts]
        self._known = np.unique(np.concatenate([np.zeros(1, np.uint64), *each]))
        # By their first bits, so that few hashes need the search.
        self._shift = np.uint64(64 - min(len(self._known).bit_length() + 4, 28))
        self._maybe = np.zeros(2 ** (64 - int(self._shift)), bool)
        self._maybe[self._known >> self._shift] = True

    def _has(self, hashes: UInt64[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        found = self._maybe[hashes >> self._shift]
        nearest = np.searchsorted(self._known, hashes[found]).clip(max=len(self._known) - 1)
        found[found] = self._known[nearest] == hashes[found]
        return found

    def without(self, text: str, before: str, after: str) -> list[str]:
        """The parts around the shared passages of `text`, which is between the other two."""
        first, content = len(before.encode()), f"{before}{text}{after}".encode()
        hashes, places = _hashes(content)
        if not len(hits := np.flatnonzero(self._has(hashes))):
            return [text]
        reach, last = self._stride - 1, len(content) - len(after.encode())
        parts, kept_from = [], first
        for run in np.split(hits, np.flatnonzero(np.diff(hits) > LONG) + 1):
            start = places[max(run[0] - reach, 0)]
            end = places[min(run[-1] + LONG - 1 + reach, len(places) - 1)] + 1
            start, end = _to_whole_paragraphs(content, start, end)
            if start < last and end > kept_from:
                parts.append(content[kept_from : max(start, kept_from)])
                kept_from = min(end, last)
        # A cut may fall within a character.
        return [part.decode(errors="ignore") for part in (*parts, content[kept_from:last])]


def _to_whole_paragraphs(content: bytes, start: int, end: int) -> tuple[int, int]:
    """A passage without the few bytes by which the paragraphs beside it happen to match."""
    begins_one = start == 0 or content[start - 1 : start] == b"\n"
    if not begins_one and (found := content.find(b"\n\n", start, start + _CHANCE)) >= 0:
        start = found + 2
    ends_one = content[end : end + 1] in (b"", b"\n")
    if not ends_one and (found := content.rfind(b"\n\n", end - _CHANCE, end)) >= 0:
        end = found
    return start, end
