"""The metrics, each a mean over examples, and how they read."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real


class Metric(NamedTuple):
    words: str
    sign: int = 1
    """-1 if lower is better."""
    scale: int = 100
    digits: int = 1
    unit: str = "%"
    step: str = "point"
    """The unit of a difference."""
    better: str = "more accurate"
    worse: str = "less accurate"

    def number(self, value: float) -> str:
        return f"{self.scale * value:.{self.digits}f}"

    def with_unit(self, value: float) -> str:
        return self.number(value) + ("%" if self.unit == "%" else f" {self.unit}")

    def signed(self, value: float) -> str:
        return f"{self.scale * value:+.{self.digits}f}".replace("-", "−")

    def amount(self, difference: float) -> str:
        size = self.scale * difference
        return f"{size:,g} {self.step}" + ("" if size == 1 else "s")

    @property
    def axis(self) -> str:
        return f"{self.words}, %" if self.unit == "%" else self.words


METRICS = {
    "accuracy": Metric("accuracy"),
    "balanced_accuracy": Metric("balanced accuracy"),
    "bits_per_byte": Metric("bits per byte", -1, 1, 3, "bits", "bit", "better", "worse"),
}
OF_CLASSES = ("accuracy", "balanced_accuracy")


def example_weights(
    labels: Int[np.ndarray, " examples"], balanced: bool
) -> Float[np.ndarray, " examples"]:
    """Weights whose mean is 1. If `balanced`, every class that occurs weighs the same in all."""
    if not balanced:
        return np.ones(len(labels))
    sizes = np.bincount(labels)
    return len(labels) / (np.count_nonzero(sizes) * sizes[labels])


def example_scores(
    labels: Int[np.ndarray, " examples"], predictions: Int[np.ndarray, " examples"], metric: str
) -> Float[np.ndarray, " examples"]:
    """A score for each example, whose mean is the metric."""
    return (labels == predictions) * example_weights(labels, metric == "balanced_accuracy")


def as_ratio(
    amounts: Float[np.ndarray, " examples"], sizes: Real[np.ndarray, " examples"]
) -> Float[np.ndarray, " examples"]:
    """A score for each example, whose mean is a ratio of sums: all the bits over all the bytes.

    An example's distance from that mean is weighed by its size, which gives the ratio's interval.
    """
    ratio = amounts.sum() / sizes.sum()
    return ratio + (amounts - ratio * sizes) / sizes.mean()
