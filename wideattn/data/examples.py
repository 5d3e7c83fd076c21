"""The examples of one split, and the batches that are cut from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int, Real, Shaped, UInt64

from wideattn.data.source import UNSCORED

_CHUNK_TOKENS = 2**20

Examples = Int[np.ndarray, " examples"]
Batch = dict[str, Any]
"""Arrays with a row an example: `tokens`, and those that the objective reads."""


class Split:
    """The interface of a split. Its examples lie in arrays, or are windows of a corpus."""

    rows: Shaped[np.ndarray, " examples"]
    """Of type `preparation.ROW`."""
    text_keys: UInt64[np.ndarray, " texts"]
    """Hashes that all copies of a text share, under any settings of the model."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def examples(self) -> Examples:
        """Where they stand in the source, which also has the rows that were left out."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """The length that every input is cut or padded to."""
        raise NotImplementedError

    def batch(self, examples: Any = slice(None), length: int | None = None) -> Batch:
        raise NotImplementedError

    def order(self, seed: int, epoch: int) -> Callable[[Examples], Examples]:
        """An epoch's shuffle, as a function from rising places in it to examples."""
        # Grain's own shuffle costs about a millisecond a batch, more than a step on an accelerator.
        return np.random.default_rng([seed, epoch]).permutation(len(self)).take

    def sample(self, tokens: int) -> Batch:
        """All examples, or a sample of about so many tokens."""
        return self.batch(slice(None, None, math.ceil(len(self) * self.width / tokens)))

    def scored_bytes(self) -> Real[np.ndarray, " examples"]:
        """For a language model, the bytes of text that each example's targets stand for."""
        return np.concatenate([(self.targets(chunk) != UNSCORED).sum(1) for chunk in self.chunks()])

    @property
    def labels(self) -> Int[np.ndarray, " examples"]:
        return self.rows["label"]

    @property
    def lengths(self) -> Int[np.ndarray, " examples"]:
        """Each input's tokens before any is cut. A pair has those of its longer text."""
        return self.rows["length"]

    def tokens(
        self, examples: Any = slice(None), length: int | None = None
    ) -> Int[np.ndarray, "examples *pair length"]:
        return self.batch(examples, length)["tokens"]

    def targets(self, examples: Any = slice(None)) -> Int[np.ndarray, "examples *length"]:
        return self.batch(examples)["targets"]

    def chunks(self) -> list[slice]:
        """Slices of about a million tokens, for a pass over the split in little memory."""
        size = max(_CHUNK_TOKENS // self.width, 1)
        return [slice(start, start + size) for start in range(0, len(self), size)]


@dataclass(frozen=True)
class ArraySplit(Split):
    """A split of arrays that are mapped from the cache."""

    by_position: dict[str, Shaped[np.ndarray, "all_examples *pair length"]]
    """The store of all splits: `tokens`, and any other array that is cut to a batch's length."""
    by_example: dict[str, Shaped[np.ndarray, "examples ..."]]
    """The other arrays of a batch, for this split's examples alone."""
    index: Examples
    """Where this split's examples stand in the store."""
    places: Examples
    rows: Shaped[np.ndarray, " examples"]
    text_keys: UInt64[np.ndarray, " examples"]

    @property
    def examples(self) -> Examples:
        return self.places

    @property
    def width(self) -> int:
        return self.by_position["tokens"].shape[-1]

    def batch(self, examples: Any = slice(None), length: int | None = None) -> Batch:
        index = self.index[examples]
        cut = {name: np.asarray(x[index, ..., :length]) for name, x in self.by_position.items()}
        return cut | {name: x[examples] for name, x in self.by_example.items()}
