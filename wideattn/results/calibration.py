"""Whether a model that says 90% is right nine times in ten."""

import numpy as np
from jaxtyping import Bool, Float

_BINS = 15


def error(chances: Float[np.ndarray, " examples"], right: Bool[np.ndarray, " examples"]) -> float:
    """The expected calibration error: the mean gap to the accuracy, in bins of equal width."""
    bins = np.minimum((chances * _BINS).astype(int), _BINS - 1)
    return float(abs(np.bincount(bins, right - chances)).sum() / len(chances))
