"""Ridge regression toward given weights, and the inputs that it can best do without."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg

RIDGE = 0.1
"""As a share of a typical input's sum of squares. What the text seldom excites stays as it was."""
_ROUNDS = 6

Matrix = Float[np.ndarray, "inputs outputs"]


class Moments(NamedTuple):
    """Sums over tokens, which are all that a regression needs of them."""

    inputs: Float[Any, "inputs inputs"]
    targets: Float[Any, "inputs outputs"]

    def toward(self, prior: Matrix) -> "Moments":
        """With a penalty on the distance from `prior`."""
        inputs = np.array(self.inputs, np.float64)
        penalty = (
            RIDGE * np.median(inputs.diagonal()) or 1.0
        )  # inputs that are all 0 leave the prior
        inputs[np.diag_indices_from(inputs)] += penalty
        return Moments(inputs, np.asarray(self.targets, np.float64) + penalty * prior)

    def of(self, inputs: Int[np.ndarray, " kept"]) -> "Moments":
        return Moments(self.inputs[np.ix_(inputs, inputs)], self.targets[inputs])

    def solved(self) -> Matrix:
        return linalg.cho_solve(linalg.cho_factor(self.inputs), self.targets).astype(np.float32)


def inputs_of(units: Int[np.ndarray, " units"], size: int) -> Int[np.ndarray, " inputs"]:
    return (size * units[:, None] + np.arange(size)).ravel()


def most_useful(moments: Moments, size: int, count: int) -> Int[np.ndarray, " count"]:
    """So many units of `size` inputs each, by the Optimal Brain Surgeon (Hassibi and Stork, 1992).

    A unit is worth the error that is left once the others have made up for it. Two alike units
    each seem worthless, so only some go in each round.
    """
    kept = np.arange(len(moments.inputs) // size)
    for left in np.linspace(len(kept), count, _ROUNDS + 1).round().astype(int)[1:]:
        if left == len(kept):
            continue
        own, n = moments.of(inputs_of(kept, size)), len(kept)
        inverse = np.linalg.inv(own.inputs)
        weights = (inverse @ own.targets).reshape(n, size, -1)
        blocks = inverse.reshape(n, size, n, size)[np.arange(n), :, np.arange(n)]
        worth = (weights * np.linalg.solve(blocks, weights)).sum((1, 2))
        kept = np.sort(kept[np.argsort(-worth, kind="stable")[:left]])
    return kept
