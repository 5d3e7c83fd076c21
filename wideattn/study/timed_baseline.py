"""The interface of a baseline that could be shipped, and so has a latency and a size."""

import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from sklearn.exceptions import ConvergenceWarning

from wideattn.data.dataset import Dataset
from wideattn.metrics import example_scores

_TIMED_CALLS, _TIMED_SECONDS = 1000, 3

Texts = Sequence[Sequence[str]]
"""For each example its text, or its pair."""


class TimedBaseline:
    def __init__(self, data: Dataset, metric: str) -> None:
        """It is fitted on the training split, and tuned on validation."""

    def predict(self, texts: Texts) -> Int[np.ndarray, " examples"]:
        raise NotImplementedError

    def size(self) -> dict[str, Any]:
        """`parameters`, `size_mb`, and what tuning chose."""
        raise NotImplementedError

    def costs(self, texts: Texts) -> dict[str, Any]:
        """Its size, and its time from one raw text to a label. Nothing else should be running."""
        times: list[float] = []
        for example in np.random.default_rng(0).integers(len(texts), size=_TIMED_CALLS):
            self.predict([texts[example]])  # which may compile
            start = time.perf_counter()
            self.predict([texts[example]])
            times.append(1e3 * (time.perf_counter() - start))
            if sum(times) > 1e3 * _TIMED_SECONDS / 2:
                break
        return {
            "latency_ms": round(float(np.median(times)), 4),
            "latency_p95_ms": round(float(np.percentile(times, 95)), 4),
            "calls": len(times),
        } | self.size()


def within_limit(data: Dataset, characters: int) -> tuple[Texts, Int[np.ndarray, " examples"]]:
    """All training examples with their labels, or a seeded sample of them."""
    texts = list(data.texts(data.train))
    order = np.random.default_rng(0).permutation(len(texts))
    sizes = np.cumsum([sum(map(len, texts[example])) for example in order])
    kept = np.sort(order[: max(int(np.searchsorted(sizes, characters, "right")), 1)])
    return [texts[example] for example in kept], data.train.labels[kept]


def best_on_validation(
    classifiers: Iterable[Any], train: tuple[Any, Any], validation: tuple[Any, Any], metric: str
) -> Any:
    """Fits each of scikit-learn's classifiers. A split is its features and its labels."""
    features, labels = validation

    def score(classifier: Any) -> float:
        classifier.set_params(class_weight=None if metric == "accuracy" else "balanced")
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            guesses = classifier.fit(*train).predict(features)
        return float(example_scores(labels, guesses, metric).mean())

    return max(classifiers, key=score)
