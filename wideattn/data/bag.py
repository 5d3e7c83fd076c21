"""A linear classifier of the terms in a text, in the form in which `predict.py` runs one."""

from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from wideattn.data.tokens.tokenisers import RESERVED, Words


class Terms(NamedTuple):
    """A block of features: the counts of some terms, weighted and then normalised."""

    of: Literal["tokens", "characters"]
    sizes: list[int]
    """A term is so many tokens, or so many characters of one word with a space on each side."""
    terms: list[str]
    """Tokens are written as their ids, with spaces between."""
    idf: list[float]
    sublinear: bool = False
    """A count c becomes 1 + log c."""
    norm: int = 2


class Bag(NamedTuple):
    blocks: list[Terms]
    weights: Float[np.ndarray, "features classes"]
    """For the blocks' terms in order. A pair has the features of `baselines.linear.joined`."""
    bias: Float[np.ndarray, " classes"]
    words: Words | None = None
    """The tokeniser of the whole text in lower case, where the tokens are not the model's own."""


def of_words(terms: list[str], idf: list[float], **options: Any) -> tuple[Terms, Words]:
    """The block for terms of words with spaces between, and their tokeniser."""
    words = [*RESERVED, *sorted({word for term in terms for word in term.split()})]
    ids = {word: str(index) for index, word in enumerate(words)} | {"": "0"}  # a text of no word
    by_ids = [" ".join(ids[word] for word in term.split(" ")) for term in terms]
    return Terms("tokens", terms=by_ids, idf=idf, **options), Words(words)
