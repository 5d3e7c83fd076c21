"""Temperature scaling (Guo et al., arXiv 1706.04599): one number that divides all logits."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

from wideattn.data.examples import Examples, Split
from wideattn.objectives.classification import Classification
from wideattn.objectives.denoising import Denoising
from wideattn.system.console import warn

HIGHEST = 20
LOWEST = 0.25  # or a validation set with no mistake would make every prediction certain
MOST_EXAMPLES = 10_000


def temperature(
    logits: Float[np.ndarray, "examples classes"],
    labels: Int[np.ndarray, " examples"],
    lowest: float = LOWEST,
) -> float:
    """The one at which these labels are likeliest. It never changes a prediction."""

    def loss(log_temperature: float) -> float:
        scaled = special.log_softmax(logits / math.exp(log_temperature), -1)
        return -float(scaled[np.arange(len(labels)), labels].mean(dtype=float))

    bounds = math.log(lowest), math.log(HIGHEST)
    return round(math.exp(optimize.minimize_scalar(loss, bounds=bounds, method="bounded").x), 3)


class Calibrated(Classification):
    def temperature(self, logits_of: Callable[[Examples], Any], validation: Split) -> float:
        sample = np.random.default_rng(0).permutation(len(validation))[:MOST_EXAMPLES]
        return temperature(logits_of(sample), validation.labels[sample])

    def check_temperature(self, temperature: float) -> None:
        if round(temperature) >= HIGHEST:
            warn(
                "On validation this run's confidence said little about whether it was right, so "
                "its calibrated probabilities are all near chance. It may need more data or steps."
            )


class DenoisingCalibrated(Denoising, Calibrated):
    pass
