"""Accuracy and balanced accuracy, both as means over examples."""

import numpy as np
from jaxtyping import Float, Int

METRICS = ("accuracy", "balanced_accuracy")


def example_weights(
    labels: Int[np.ndarray, " examples"], balanced: bool
) -> Float[np.ndarray, " examples"]:
    """Their mean is 1. If `balanced`, every class that occurs weighs the same in all."""
    if not balanced:
        return np.ones(len(labels))
    sizes = np.bincount(labels)
    return len(labels) / (np.count_nonzero(sizes) * sizes[labels])


def example_scores(
    labels: Int[np.ndarray, " examples"], predictions: Int[np.ndarray, " examples"], metric: str
) -> Float[np.ndarray, " examples"]:
    """Their mean is the metric."""
    return (labels == predictions) * example_weights(labels, metric == "balanced_accuracy")
