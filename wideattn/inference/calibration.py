"""Temperature scaling (Guo et al., arXiv 1706.04599): one number that divides all logits."""

import math

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import optimize, special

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


@jax.jit
def confidence(logits: Float[Array, "batch classes"], temperature: float) -> Float[Array, " batch"]:
    return jax.nn.softmax(logits / temperature).max(-1)
