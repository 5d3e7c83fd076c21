"""The interface of a baseline, and what those that read raw texts share."""

import time
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Int, Real

from wideattn.data.bag import Bag
from wideattn.data.dataset import Dataset
from wideattn.data.examples import Split
from wideattn.data.metrics import example_scores
from wideattn.data.source import UNSCORED
from wideattn.data.task import Target
from wideattn.system.errors import UserError

if TYPE_CHECKING:
    from wideattn.model.transformer import Transformer

_TIMED_CALLS, _TIMED_SECONDS = 1000, 3

Labels = Int[np.ndarray, " examples"]
Texts = Sequence[Sequence[str]]
"""The text of each example, or its pair of texts."""


@dataclass
class Baseline:
    """A baseline sets `name`, and defines `suits`, `fit` and `predict`."""

    data: Dataset
    metric: str
    checkpoint: str | None
    """Where the study's pretrained model is, if it has one."""

    name: ClassVar[str]
    is_timed: ClassVar[bool] = False
    """Whether the report gives its latency, and so it defines `time`."""

    def suits(self) -> bool:
        """Whether a study of this data has it. By default the task must name it."""
        return self.name in self.data.task.baselines

    def fit(self) -> None:
        """Learns from the training split. It may be tuned on validation."""

    def predict(self, split: Split) -> Real[np.ndarray, "examples *length"]:
        """A label for each example, or a class for each position."""
        raise NotImplementedError

    def score(self, split: Split) -> Real[np.ndarray, " examples"]:
        """Each example's mean score. For a label it is the prediction, which the report scores."""
        if self.data.target is Target.LABEL:
            return self.predict(split)
        targets = split.targets()
        return (self.predict(split) == targets).mean(1, where=targets != UNSCORED)

    def time(self, split: Split) -> dict[str, Any]:
        """The latency for one example, and the size. Nothing else should be running."""
        raise NotImplementedError

    def as_model(self) -> "Bag | Transformer":
        """The fitted classifier of texts, in a form that can be exported."""
        raise UserError(f"The baseline {self.name} cannot be exported. Give a run's folder.")


class TextBaseline(Baseline):
    """A classifier of raw texts, which defines `classify` in place of `predict`, and `size`."""

    is_timed = True

    def suits(self) -> bool:
        return self.data.target is Target.LABEL and bool(self.data.task.text)

    def classify(self, texts: Texts) -> Labels:
        raise NotImplementedError

    def size(self) -> dict[str, Any]:
        """The baseline's `parameters`, its `size_mb`, and what tuning chose."""
        raise NotImplementedError

    def predict(self, split: Split) -> Labels:
        return self.classify(list(self.data.texts(split)))

    def time(self, split: Split) -> dict[str, Any]:
        texts, times = list(self.data.texts(split)), list[float]()
        for example in np.random.default_rng(0).integers(len(texts), size=_TIMED_CALLS):
            self.classify([texts[example]])  # which may compile
            start = time.perf_counter()
            self.classify([texts[example]])
            times.append(1e3 * (time.perf_counter() - start))
            if sum(times) > 1e3 * _TIMED_SECONDS / 2:
                break
        median, tail = np.percentile(times, [50, 95]).round(4).tolist()
        return {"latency_ms": median, "latency_p95_ms": tail, "calls": len(times)} | self.size()

    def training_sample(self, characters: int) -> tuple[Texts, Labels]:
        """All training examples with their labels, or a seeded sample of so many characters."""
        texts = list(self.data.texts(self.data.train))
        order = np.random.default_rng(0).permutation(len(texts))
        sizes = np.cumsum([sum(map(len, texts[example])) for example in order])
        kept = np.sort(order[: max(int(np.searchsorted(sizes, characters, "right")), 1)])
        return [texts[example] for example in kept], self.data.train.labels[kept]

    def tuned(self, classifiers: Iterable[Any], train: Any, labels: Labels, held_out: Any) -> Any:
        """The best of scikit-learn's classifiers. `held_out` has the validation set's features."""

        def score(classifier: Any) -> float:
            classifier.set_params(class_weight=None if self.metric == "accuracy" else "balanced")
            guesses = quietly_fitted(classifier, train, labels).predict(held_out)
            return float(example_scores(self.data.validation.labels, guesses, self.metric).mean())

        return max(classifiers, key=score)


def quietly_fitted(classifier: Any, *arguments: Any) -> Any:
    """The fitted classifier. One that has not quite converged still serves as a baseline."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return classifier.fit(*arguments)


def coefficients(classifier: Any, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights and bias of scikit-learn's linear classifier, with a column for every class."""
    fitted = classifier.classes_
    weights = np.zeros((classifier.coef_.shape[1], classes), np.float32)
    bias = np.full(classes, -1e4, np.float32)  # for a class that it never saw
    bias[fitted] = 0
    columns = fitted[-len(classifier.coef_) :]  # of two classes, it scores only the second
    weights[:, columns], bias[columns] = classifier.coef_.T, classifier.intercept_
    return weights, bias
