"""Simple predictors. A tie between shapes means little if one of these does as well."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from wideattn.data.dataset import Dataset, Split
from wideattn.data.tasks import TASKS
from wideattn.data.tokenisers import WORD
from wideattn.study import ngrams
from wideattn.study.statistics import COMMONEST

Predictions = Int[np.ndarray, " test_examples"]
_CHUNK = 1024
_MOST_PIXELS = 10**8


def table(data: Dataset, metric: str) -> pd.DataFrame:
    """A row a test example: its label and predictions, or with many targets its mean scores."""
    if not data.test.per_position:
        return pd.DataFrame({"label": data.test.labels} | predictions(data, metric != "accuracy"))
    if metric == "bits_per_byte":
        return pd.DataFrame(ngrams.bits_per_byte(data.train, data.test))
    targets = data.test.targets()
    guesses: dict[str, Any] = {COMMONEST: np.bincount(data.train.targets().ravel()).argmax()}
    guesses["current token"] = data.test.tokens() - 1
    return pd.DataFrame({name: (guess == targets).mean(1) for name, guess in guesses.items()})


def predictions(data: Dataset, balanced: bool = False) -> dict[str, Predictions]:
    """Each baseline's test predictions. They learn from the runs' training examples alone."""
    task = TASKS[data.config.task]
    names = [COMMONEST, "token frequencies", *task.baselines, *["TF-IDF"] * bool(task.text)]
    return {name: _BASELINES[name](data, balanced) for name in names}


def _commonest(data: Dataset, balanced: bool) -> Predictions:
    return np.full(len(data.test), np.bincount(data.train.labels).argmax())


def _first_token(data: Dataset, balanced: bool) -> Predictions:
    """The label most often seen with each first token."""

    def first(split: Split) -> Int[np.ndarray, " examples"]:
        return split.store[split.index, 0]

    seen = np.zeros((data.signature.vocabulary, len(data.labels)))
    np.add.at(seen, (first(data.train), data.train.labels), 1)
    seen += seen.sum(0) / (seen.sum() + 1)  # ties go to the commonest
    if balanced:
        seen /= np.maximum(seen.sum(0), 1)
    return seen.argmax(1)[first(data.test)]


def _token_frequencies(data: Dataset, balanced: bool) -> Predictions:
    """In what the model sees of each example."""

    def frequencies(split: Split, side: int) -> sparse.csr_matrix:
        parts = []
        for start in range(0, len(split), _CHUNK):
            tokens = split.tokens(slice(start, start + _CHUNK))
            tokens = tokens[:, side] if tokens.ndim == 3 else tokens
            rows, columns = tokens.nonzero()
            entries = (np.ones(len(rows)), (rows, tokens[rows, columns]))
            parts.append(sparse.csr_matrix(entries, (len(tokens), data.signature.vocabulary)))
        return normalize(sparse.vstack(parts, "csr"), "l2" if data.words else "l1")

    sides = range(data.signature.inputs)
    train, test = (_joined([frequencies(s, i) for i in sides]) for s in (data.train, data.test))
    # Standardising would blow rare words up into noise.
    return _logistic(train, data.train.labels, test, balanced, standardise=not data.words)


def _tf_idf(data: Dataset, balanced: bool) -> Predictions:
    """Of the words of the whole text, however little of it the model sees."""
    words = TfidfVectorizer(analyzer=lambda text: WORD.findall(text.lower()) or [""])
    words.fit(text for texts in data.texts(data.train) for text in texts)
    sides = range(data.signature.inputs)
    train, test = (
        _joined([words.transform(texts[side] for texts in data.texts(split)) for side in sides])
        for split in (data.train, data.test)
    )
    return _logistic(train, data.train.labels, test, balanced, standardise=False)


def _pixels(data: Dataset, balanced: bool) -> Predictions:
    count = min(len(data.train), _MOST_PIXELS // data.config.length)
    sample = np.random.default_rng(0).permutation(len(data.train))[:count]
    train, test = (x / np.float32(256) for x in (data.train.tokens(sample), data.test.tokens()))
    return _logistic(train, data.train.labels[sample], test, balanced, standardise=False)


def _joined(sides: list[sparse.csr_matrix]) -> sparse.csr_matrix:
    """A linear model of two texts' features cannot compare them, so it is given comparisons."""
    if len(sides) == 1:
        return sides[0]
    both = sides[0].multiply(sides[1])
    return sparse.hstack([*sides, abs(sides[0] - sides[1]), both, both.sum(1)], "csr")


def _logistic(train: Any, labels: np.ndarray, test: Any, balanced: bool, standardise: bool) -> Any:
    if len(np.unique(labels)) < 2:
        return np.full(test.shape[0], labels[0])
    model = make_pipeline(
        StandardScaler(with_mean=False, with_std=standardise),
        LogisticRegression(max_iter=300, class_weight="balanced" if balanced else None),
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(train, labels).predict(test)


_BASELINES: dict[str, Callable[[Dataset, bool], Predictions]] = {
    COMMONEST: _commonest,
    "token frequencies": _token_frequencies,
    "first token": _first_token,
    "TF-IDF": _tf_idf,
    "pixels": _pixels,
}
