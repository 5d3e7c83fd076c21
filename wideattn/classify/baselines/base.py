"""What baselines that read raw texts share, and the use of scikit-learn's linear classifiers."""

import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from sklearn.exceptions import ConvergenceWarning

from wideattn.baselines.base import Baseline, Labels
from wideattn.data.examples import Split
from wideattn.data.metrics import example_scores
from wideattn.data.task import Target
from wideattn.data.tokens.tokenisers import RESERVED, Words

_TIMED_CALLS, _TIMED_SECONDS = 1000, 3

Texts = Sequence[Sequence[str]]
"""The text of each example, or its pair of texts."""


class Terms(NamedTuple):
    """A block of features: the counts of some terms, weighted and then normalised."""

    of: Literal["tokens", "characters"]
    sizes: list[int]
    """A term is so many tokens, or so many characters of one word with a space on each side."""
    terms: list[str]
    """Tokens are written as their ids, with spaces between."""
    idf: list[float]
    sublinear: bool = False
    """A count c becomes 1 + log c."""
    norm: int = 2


class Bag(NamedTuple):
    blocks: list[Terms]
    weights: Float[np.ndarray, "features classes"]
    """For the blocks' terms in order. A pair has the features of `linear.joined`."""
    bias: Float[np.ndarray, " classes"]
    words: Words | None = None
    """The tokeniser of the whole text in lower case, where the tokens are not the model's own."""


def of_words(terms: list[str], idf: list[float], **options: Any) -> tuple[Terms, Words]:
    """The block for terms of words with spaces between, and their tokeniser."""
    words = [*RESERVED, *sorted({word for term in terms for word in term.split()})]
    ids = {word: str(index) for index, word in enumerate(words)} | {"": "0"}  # a text of no word
    by_ids = [" ".join(ids[word] for word in term.split(" ")) for term in terms]
    return Terms("tokens", terms=by_ids, idf=idf, **options), Words(words)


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
