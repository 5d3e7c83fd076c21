"""Byte n-gram models with Witten-Bell interpolation, which has nothing to tune."""

import numpy as np
from jaxtyping import Float, Int

from wideattn.data.dataset import Split

ORDERS = {1: "byte frequencies", 2: "2-grams", 3: "3-grams", 5: "5-grams"}
_MOST_BYTES = 3 * 10**7


def bits_per_byte(train: Split, test: Split) -> dict[str, Float[np.ndarray, " examples"]]:
    """For each test window. Like the model, they see nothing before a window's start."""
    sample = slice(None, None, -(-len(train) * train.store.shape[-1] // _MOST_BYTES))
    seen, asked = (train.tokens(sample), train.targets(sample)), (test.tokens(), test.targets())
    chance, found = np.full(asked[1].shape, 1 / 256), {}
    for order in range(1, max(ORDERS) + 1):
        grams, counts = np.unique(_grams(*seen, order), return_counts=True)
        wanted = _grams(*asked, order)
        # Sorted, a context's continuations stand together.
        sums = np.append(0, counts.cumsum())
        first = np.searchsorted(grams, wanted & ~255)
        last = np.searchsorted(grams, wanted | 255, "right")
        count = sums[np.searchsorted(grams, wanted, "right")] - sums[np.searchsorted(grams, wanted)]
        kinds, total = np.maximum(last - first, 1), sums[last] - sums[first]
        chance = (count + kinds * chance) / (total + kinds)
        if order in ORDERS:
            found[ORDERS[order]] = -np.log2(chance).mean(1)
    return found


def _grams(
    tokens: Int[np.ndarray, "windows n"], targets: Int[np.ndarray, "windows n"], order: int
) -> Int[np.ndarray, "windows n"]:
    """Each target with the tokens before it, in one number."""
    packed, n = targets.astype(np.int64), tokens.shape[1]
    for back in range(order - 1):
        packed |= np.pad(tokens, ((0, 0), (back, 0)))[:, :n].astype(np.int64) << (8 + 9 * back)
    return packed
