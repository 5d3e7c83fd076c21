"""Byte n-gram models with Witten-Bell interpolation, which has nothing to tune."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from wideattn.data.dataset import Split

ORDERS = {1: "byte frequencies", 2: "2-grams", 3: "3-grams", 5: "5-grams"}
_MOST_BYTES = 3 * 10**7


class Counts(NamedTuple):
    grams: Int[np.ndarray, " distinct"]
    """Sorted, so a context's continuations stand together."""
    sums: Int[np.ndarray, " distinct+1"]
    """Of the counts of the grams before each."""


class Interpolated:
    """Like the model, it sees nothing before a window's start."""

    def __init__(self, train: Split, test: Split) -> None:
        self._train, self._test = train, test
        self._counts: dict[int, Counts] = {}

    def bits_per_byte(self, highest_order: int) -> Float[np.ndarray, " examples"]:
        """For each test window."""
        bits = []
        for chunk in self._test.chunks():
            tokens, targets = self._test.tokens(chunk), self._test.targets(chunk)
            chance = np.full(targets.shape, 1 / 256)
            for order in range(1, highest_order + 1):
                chance = _interpolate(self._counted(order), _grams(tokens, targets, order), chance)
            bits.append(-np.log2(chance).mean(1))
        return np.concatenate(bits)

    def _counted(self, order: int) -> Counts:
        if order not in self._counts:
            train = self._train
            sample = slice(None, None, math.ceil(len(train) * train.store.shape[-1] / _MOST_BYTES))
            seen = _grams(train.tokens(sample), train.targets(sample), order)
            grams, counts = np.unique(seen, return_counts=True)
            self._counts[order] = Counts(grams, np.append(0, counts.cumsum()))
        return self._counts[order]


def _interpolate(
    counts: Counts, wanted: Int[np.ndarray, "windows n"], lower: Float[np.ndarray, "windows n"]
) -> Float[np.ndarray, "windows n"]:
    """Each wanted gram's probability, given that of the order below."""
    grams, sums = counts
    first = np.searchsorted(grams, wanted & ~255)
    last = np.searchsorted(grams, wanted | 255, "right")
    count = sums[np.searchsorted(grams, wanted, "right")] - sums[np.searchsorted(grams, wanted)]
    kinds, total = np.maximum(last - first, 1), sums[last] - sums[first]
    return (count + kinds * lower) / (total + kinds)


def _grams(
    tokens: Int[np.ndarray, "windows n"], targets: Int[np.ndarray, "windows n"], order: int
) -> Int[np.ndarray, "windows n"]:
    """Each target with the tokens before it, in one number."""
    packed, n = targets.astype(np.int64), tokens.shape[1]
    for back in range(order - 1):
        packed |= np.pad(tokens, ((0, 0), (back, 0)))[:, :n].astype(np.int64) << (8 + 9 * back)
    return packed
