"""N-gram models of bytes or tokens, with Witten-Bell interpolation, which has nothing to tune."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt64

from wideattn.baselines.base import Baseline
from wideattn.data.examples import Batch, Split
from wideattn.data.metrics import as_ratio
from wideattn.data.source import UNSCORED

_MOST_BYTES, _MOST_TOKENS = 3 * 10**7, 2**24
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Counts(NamedTuple):
    grams: UInt64[np.ndarray, " distinct"]
    """Sorted, so a context's continuations stand together."""
    sums: Int[np.ndarray, " distinct+1"]
    """Of the counts of the grams before each."""


class Unigrams(Baseline):
    """A model of n-grams. Like a Transformer, it sees nothing before a window's start."""

    name, order = "byte frequencies", 1

    def suits(self) -> bool:
        return self.metric == "bits_per_byte" and not self.data.task.is_corpus

    def fit(self) -> None:
        self._classes, self._counts = self.data.signature.classes, list[Counts]()
        sample = self.data.train.sample(_MOST_TOKENS if self.data.task.is_corpus else _MOST_BYTES)
        for order in range(1, self.order + 1):
            grams, counts = np.unique(self._grams(sample, order), return_counts=True)
            self._counts.append(Counts(grams, np.append(0, counts.cumsum())))

    def score(self, split: Split) -> Float[np.ndarray, " examples"]:
        bits = [-np.log2(self._chances(split.batch(chunk))).sum(1) for chunk in split.chunks()]
        return as_ratio(np.concatenate(bits), split.scored_bytes())

    def _chances(self, batch: Batch) -> Float[np.ndarray, "windows n"]:
        chance = np.full(batch["targets"].shape, 1 / self._classes)
        for order, (grams, sums) in enumerate(self._counts, 1):
            wanted = self._grams(batch, order)
            first = np.searchsorted(grams, wanted & ~self._of_target)
            last = np.searchsorted(grams, wanted | self._of_target, "right")
            before, after = (np.searchsorted(grams, wanted, side) for side in ("left", "right"))
            kinds, total = np.maximum(last - first, 1), sums[last] - sums[first]
            chance = (sums[after] - sums[before] + kinds * chance) / (total + kinds)
        return np.where(batch["targets"] == UNSCORED, 1, chance)

    @property
    def _of_target(self) -> np.uint64:
        """The low bits of a gram, which hold its target."""
        return np.uint64(2 ** self._classes.bit_length() - 1)

    def _grams(self, batch: Batch, order: int) -> UInt64[np.ndarray, "windows n"]:
        """Each target, below a hash of the tokens before it."""
        tokens = batch["tokens"]
        context, n = np.zeros(tokens.shape, np.uint64), tokens.shape[1]
        for back in range(order - 1):
            context += np.pad(tokens, ((0, 0), (back, 0)))[:, :n]
            context *= _MIX
        return context & ~self._of_target | batch["targets"].clip(0).astype(np.uint32)


class TokenUnigrams(Unigrams):
    name = "token frequencies"

    def suits(self) -> bool:
        return self.data.task.is_corpus


class Bigrams(Unigrams):
    name, order = "2-grams", 2

    def suits(self) -> bool:
        return self.metric == "bits_per_byte"


class Trigrams(Bigrams):
    name, order = "3-grams", 3


class Fivegrams(Bigrams):
    name, order = "5-grams", 5
