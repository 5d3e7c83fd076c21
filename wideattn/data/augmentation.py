"""Made-up texts, for a teacher to label. They need not make sense, since it labels what it sees."""

from collections.abc import Iterator, Sequence

import numpy as np
import regex

# A word with the space after it, or one letter of a script that is written without spaces.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"(?:[{_UNSPACED}]\p{{M}}*|[^\s{_UNSPACED}]+)\s*")
_SPANS, _JOINS = 0.4, 0.4  # the shares of two kinds; the rest have words replaced
_REPLACED = 0.25


def made_up(examples: Sequence[Sequence[str]], seed: Sequence[int]) -> Iterator[list[str]]:
    """One from each example: a span of it, its start with another's end, or with other words."""
    rng = np.random.default_rng(seed)

    def words_of(text: str) -> list[str]:
        return _WORD.findall(f"{text} " if " " in text else text) or [text]

    def of_another(side: int) -> list[str]:
        return words_of(examples[int(rng.integers(len(examples)))][side])

    def changed(words: list[str], side: int) -> list[str]:
        kind, n = rng.random(), len(words)
        if kind < _SPANS:
            size = rng.integers(1, n + 1)
            start = rng.integers(n - size + 1)
            return words[start : start + size]
        if kind < _SPANS + _JOINS:
            end = of_another(side)
            return words[: rng.integers(1, n + 1)] + end[rng.integers(len(end)) :]
        others = [word for _ in range(4) for word in of_another(side)]
        new = (others[index] for index in rng.integers(len(others), size=n))
        choices = zip(words, new, rng.random(n), strict=True)
        return [other if draw < _REPLACED else own for own, other, draw in choices]

    for texts in examples:
        yield ["".join(changed(words_of(text), side)).strip() for side, text in enumerate(texts)]
