"""Logistic regression on the frequencies of tokens, on the TF-IDF of words, and on pixels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils.class_weight import compute_sample_weight

from wideattn.baselines.base import Baseline, Labels
from wideattn.classify.baselines.base import Bag, Terms, coefficients, of_words, quietly_fitted
from wideattn.data.examples import Split
from wideattn.data.task import Target
from wideattn.data.tokens.tokenisers import WORD, Words
from wideattn.system.console import progress

_MOST_PIXELS = 10**8
# Fitting all classes at once takes about 300 bytes a weight, and 30 a logit.
_MOST_WEIGHTS = 2 * 10**6
_MOST_LOGITS = 2 * 10**7


class _OnSparseFeatures(Baseline):
    def features(self, split: Split, side: int) -> sparse.csr_matrix:
        """A row for each example's one text, or for one side of its pair."""
        raise NotImplementedError

    def fit_on(self, sides: int, standardise: bool) -> None:
        self._sides, labels = range(sides), self.data.train.labels
        self._scaler = StandardScaler(with_mean=False, with_std=standardise)
        train = self._scaler.fit_transform(self._joined(self.data.train))
        classes, examples = len(np.unique(labels)), max(len(labels), len(self.data.test))
        is_large = classes * train.shape[1] > _MOST_WEIGHTS or classes * examples > _MOST_LOGITS
        fit = _OneAgainstTheRest if classes > 2 and is_large else _all_classes_at_once
        self._classifier = fit(train, labels, self.metric != "accuracy")

    def predict(self, split: Split) -> Labels:
        return self._classifier.predict(self._scaler.transform(self._joined(split)))

    def as_bag(self, terms: Terms, words: Words | None = None) -> Bag:
        if isinstance(self._classifier, _OneAgainstTheRest):
            self._classifier.keep_weights()
        weights, bias = coefficients(self._classifier, len(self.data.labels))
        if self._scaler.scale_ is not None:
            weights /= self._scaler.scale_[:, None]
        return Bag([terms], weights, bias, words)

    def _joined(self, split: Split) -> sparse.csr_matrix:
        return joined([self.features(split, side) for side in self._sides])


class TokenFrequencies(_OnSparseFeatures):
    """The frequencies in what the model sees of each example."""

    name = "token frequencies"

    def suits(self) -> bool:
        return self.data.target is Target.LABEL

    def fit(self) -> None:
        self._of_words = self.data.task.tokens(self.data.config) in ("word", "subword")
        # Standardising would blow rare words up into noise.
        self.fit_on(self.data.signature.inputs, standardise=not self._of_words)

    def features(self, split: Split, side: int) -> sparse.csr_matrix:
        parts, vocabulary = [], self.data.signature.vocabulary
        for tokens in map(split.tokens, split.chunks()):
            tokens = tokens[:, side] if tokens.ndim == 3 else tokens
            rows, columns = tokens.nonzero()
            entries = (np.ones(len(rows)), (rows, tokens[rows, columns]))
            parts.append(sparse.csr_matrix(entries, (len(tokens), vocabulary)))
        return normalize(sparse.vstack(parts, "csr"), "l2" if self._of_words else "l1")

    def as_model(self) -> Bag:
        size = self.data.signature.vocabulary
        names = ["padding", *map(str, range(1, size))]
        return self.as_bag(Terms("tokens", [1], names, [1] * size, norm=2 if self._of_words else 1))


class TfIdf(_OnSparseFeatures):
    """The words of the whole text, however little of it the model sees."""

    name = "TF-IDF"

    def suits(self) -> bool:
        return self.data.target is Target.LABEL and bool(self.data.task.text)

    def fit(self) -> None:
        self._words = TfidfVectorizer(analyzer=lambda text: WORD.findall(text.lower()) or [""])
        self._words.fit(text for texts in self.data.texts(self.data.train) for text in texts)
        self.fit_on(self.data.texts_an_example, standardise=False)

    def features(self, split: Split, side: int) -> sparse.csr_matrix:
        return self._words.transform(texts[side] for texts in self.data.texts(split))

    def as_model(self) -> Bag:
        terms = self._words.get_feature_names_out().tolist()
        return self.as_bag(*of_words(terms, self._words.idf_.tolist(), sizes=[1]))


class Pixels(Baseline):
    name = "pixels"

    def fit(self) -> None:
        train = self.data.train
        count = _MOST_PIXELS // self.data.config.length
        sample = np.random.default_rng(0).permutation(len(train))[:count]
        examples = train.tokens(sample) / np.float32(256), train.labels[sample]
        self._classifier = _all_classes_at_once(*examples, self.metric != "accuracy")

    def predict(self, split: Split) -> Labels:
        chunks = (split.tokens(chunk) / np.float32(256) for chunk in split.chunks())
        return np.concatenate([self._classifier.predict(chunk) for chunk in chunks])


def joined(sides: list[sparse.csr_matrix]) -> sparse.csr_matrix:
    """The features of one text or a pair. A linear model cannot compare two, so that is added."""
    if len(sides) == 1:
        return sides[0]
    both = sides[0].multiply(sides[1])
    return sparse.hstack([*sides, abs(sides[0] - sides[1]), both, both.sum(1)], "csr")


def _all_classes_at_once(train: Any, labels: Labels, balanced: bool) -> Any:
    if len(np.unique(labels)) < 2:
        return DummyClassifier().fit(train, labels)
    model = LogisticRegression(max_iter=300, class_weight="balanced" if balanced else None)
    return quietly_fitted(model, train, labels)


class _OneAgainstTheRest:
    """A classifier that fits each class as it predicts, and so never holds all of their weights."""

    def __init__(self, train: sparse.csr_matrix, labels: Labels, balanced: bool) -> None:
        self._train, self._labels = train, labels
        self._weights = compute_sample_weight("balanced" if balanced else None, labels)
        self.classes_ = np.unique(labels)

    def _each(self) -> Iterator[tuple[int, Any]]:
        with progress("Fitting a baseline, class by class", len(self.classes_)) as update:
            for done, label in enumerate(self.classes_, 1):
                examples = self._train, self._labels == label, self._weights
                yield label, quietly_fitted(LogisticRegression(solver="newton-cg"), *examples)
                update(done)

    def predict(self, test: sparse.csr_matrix) -> Labels:
        best, predicted = np.full(test.shape[0], -np.inf), np.zeros(test.shape[0], int)
        for label, model in self._each():
            logits = model.decision_function(test)
            predicted[logits > best] = label
            best = np.maximum(best, logits)
        return predicted

    def keep_weights(self) -> None:
        """Fits all classes, and holds their weights as scikit-learn's classifiers do."""
        each = [(one.coef_.astype(np.float32), one.intercept_) for _, one in self._each()]
        self.coef_, self.intercept_ = map(np.concatenate, zip(*each, strict=True))
