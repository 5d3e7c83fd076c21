"""Text to tokens. 0 is padding, so bytes and pixels are stored plus one."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import regex

from wideattn.data.source import Tokens

BYTE_VOCABULARY = 257
RESERVED = ["<pad>", "<unknown>"]
UNKNOWN = 1
# Unlike `re`, it counts combining marks as letters, and so keeps Hindi words whole.
WORD = regex.compile(r"\w+")


def byte_tokens(data: bytes) -> Tokens:
    return np.frombuffer(data, np.uint8).astype(np.uint16) + 1


def lowered(text: str) -> str:
    """Unlike `str.lower`, it gives "Straße" and "STRASSE" the same text."""
    return unicodedata.normalize("NFC", text.casefold())


def numbered_tokens(text: str, count: int) -> Tokens:
    """Of numbers from 0, with spaces or commas between."""
    words = text.replace(",", " ").split()
    if wrong := [word for word in words if not (word.isdecimal() and int(word) < count)]:
        raise ValueError(f"{wrong[0][:40]!r} is not a number from 0 to {count - 1}")
    return np.array(list(map(int, words)), np.uint16) + 1


def commonest_words(texts: Iterable[str], size: int) -> list[str]:
    """Ties go alphabetically, so ids depend on neither the process nor the texts' order."""
    counts = Counter(word for text in texts for word in WORD.findall(text))
    return [*RESERVED, *sorted(counts, key=lambda word: (-counts[word], word))][:size]


def tokeniser(words: list[str] | None) -> Callable[[str], Tokens]:
    """Without words, bytes of UTF-8."""
    if words is None:
        return lambda text: byte_tokens(text.encode())
    ids = {word: index for index, word in enumerate(words)}
    return lambda text: np.array([ids.get(word, UNKNOWN) for word in WORD.findall(text)], np.uint16)
