"""Trivial predictors. A tie between shapes means little if one of these does as well."""

import warnings
from collections.abc import Callable

import numpy as np
from jaxtyping import Int
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from wideattn.data.dataset import Dataset, Split
from wideattn.data.tasks import TASKS
from wideattn.study.statistics import COMMONEST

Predictions = Int[np.ndarray, " test_examples"]
_CHUNK = 1024


def predictions(data: Dataset) -> dict[str, Predictions]:
    """Each baseline's test predictions. They learn from the runs' training examples alone."""
    names = (COMMONEST, "token frequencies", *TASKS[data.config.task].baselines)
    return {name: _BASELINES[name](data) for name in names}


def _commonest(data: Dataset) -> Predictions:
    return np.full(len(data.test), np.bincount(data.train.labels).argmax())


def _first_token(data: Dataset) -> Predictions:
    """The label most often seen with each first token."""

    def first(split: Split) -> Int[np.ndarray, " examples"]:
        return split.store[split.index, 0]

    seen = np.zeros((data.vocabulary, len(data.labels)))
    np.add.at(seen, (first(data.train), data.train.labels), 1)
    return (seen + seen.sum(0) / (seen.sum() + 1)).argmax(1)[first(data.test)]  # ties: commonest


def _token_frequencies(data: Dataset) -> Predictions:
    if len(np.unique(data.train.labels)) < 2:
        return _commonest(data)
    model = make_pipeline(
        Normalizer("l1"), StandardScaler(with_mean=False), LogisticRegression(max_iter=300)
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(_counts(data.train, data.vocabulary), data.train.labels)
    return model.predict(_counts(data.test, data.vocabulary))


def _counts(split: Split, vocabulary: int) -> sparse.csr_matrix:
    """How often each token stands in what the model sees of each example."""
    parts = []
    for start in range(0, len(split), _CHUNK):
        tokens = split.tokens(slice(start, start + _CHUNK))
        rows, columns = tokens.nonzero()
        entries = (np.ones(len(rows)), (rows, tokens[rows, columns]))
        parts.append(sparse.csr_matrix(entries, (len(tokens), vocabulary)))
    return sparse.vstack(parts, "csr")


_BASELINES: dict[str, Callable[[Dataset], Predictions]] = {
    COMMONEST: _commonest,
    "token frequencies": _token_frequencies,
    "first token": _first_token,
}
