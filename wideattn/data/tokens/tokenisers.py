"""The interface of a tokeniser, and those of bytes and of words."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import regex

from wideattn.data.tokens.vocabulary import Tokens, as_tokens
from wideattn.system.console import warn

BYTE_VOCABULARY = 257
RESERVED = ["<pad>", "<unknown>"]
UNKNOWN = 1
# Unlike `re`, it counts combining marks as letters, and so keeps Hindi words whole.
WORD = regex.compile(r"\w+")


def byte_tokens(data: bytes) -> Tokens:
    return as_tokens(np.frombuffer(data, np.uint8), 256)


def lowered(text: str) -> str:
    """The text in lower case. Unlike `str.lower`, it makes "Straße" and "STRASSE" alike."""
    return unicodedata.normalize("NFC", text.casefold())


def numbered_tokens(text: str, count: int) -> Tokens:
    """The tokens of numbers from 0, typed with spaces or commas between."""
    words = text.replace(",", " ").split()
    if wrong := [word for word in words if not (word.isdecimal() and int(word) < count)]:
        raise ValueError(f"{wrong[0][:40]!r} is not a number from 0 to {count - 1}")
    return as_tokens(list(map(int, words)), count)


def commonest_words(texts: Iterable[str], size: int) -> list[str]:
    """The vocabulary. Ties go alphabetically, so ids do not depend on the texts' order."""
    counts = Counter(word for text in texts for word in WORD.findall(text))
    return [*RESERVED, *sorted(counts, key=lambda word: (-counts[word], word))][:size]


Piece = tuple[str, list[int]]
"""Some text, and its tokens."""


def pieces_of(text: str, tokens: list[int], offsets: list[tuple[int, int]]) -> list[Piece]:
    """Each token with its part of the text. A character of several tokens goes with the first."""
    ends = [0, *(end for _, end in offsets)]
    return [(text[ends[i] : ends[i + 1]], [token]) for i, token in enumerate(tokens)]


class Tokeniser:
    unit = r"(?s:.)"
    """The pattern of the least text that has tokens of its own."""
    unknown: int | None = None
    """The id of what the vocabulary lacks."""
    fillers: tuple[int, ...] = ()
    """The classes of a language model that stand for no text, and must never be written."""
    separator, between = 0, 0
    """If a pair is one sequence: the id that ends it, and how many stand between its texts."""

    def tokens(self, text: str) -> Tokens:
        raise NotImplementedError

    def sequences(self, sides: list[Tokens]) -> list[Tokens]:
        """What a model reads of an example's tokenised texts, uncut."""
        return sides

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        return self.sequences(list(map(self.tokens, texts)))

    def text_of(self, tokens: Tokens, after: Tokens | None = None) -> str:
        """The text of the tokens that a language model wrote, `after` a prompt."""
        raise NotImplementedError

    def vocabulary(self) -> list[str]:
        """The name of each token."""
        raise NotImplementedError

    def warn_of_unknown(self, examples: Sequence[Sequence[str]]) -> None:
        """Warns if too much of these held-out examples is unknown."""

    def pieces(self, texts: Sequence[str]) -> list[list[Piece]]:
        """The sequences of `encode`, as pieces of text for a reader."""
        each = (regex.split(f"({self.unit})", text) for text in texts)
        return [[(one, self.tokens(one).tolist()) for one in own if one] for own in each]


class Bytes(Tokeniser):
    """The bytes of UTF-8."""

    def tokens(self, text: str) -> Tokens:
        return byte_tokens(text.encode())

    def vocabulary(self) -> list[str]:
        return ["<pad>", *map(str, range(BYTE_VOCABULARY - 1))]


class Words(Tokeniser):
    unit, unknown = WORD.pattern, UNKNOWN

    def __init__(self, words: list[str]) -> None:
        self._words, self._ids = words, {word: index for index, word in enumerate(words)}

    def tokens(self, text: str) -> Tokens:
        return np.array([self._ids.get(word, UNKNOWN) for word in WORD.findall(text)], int)

    def vocabulary(self) -> list[str]:
        return self._words

    def warn_of_unknown(self, examples: Sequence[Sequence[str]]) -> None:
        ids = np.concatenate([self.tokens(texts[0]) for texts in examples])
        if (ids == UNKNOWN).sum() > len(ids) / 2:
            warn(
                "most words of the validation set are not in the vocabulary; try data.tokens = byte"
            )
