"""Baselines: simple predictors, behind the interface of `Baseline`.

A tie between shapes means little if one of these does as well.
"""

import pkgutil
from collections.abc import Iterator

import pandas as pd

from wideattn.baselines.base import Baseline
from wideattn.data.dataset import Dataset
from wideattn.data.task import Target
from wideattn.system.console import warn

BASELINES = (
    "baselines.guesses:Commonest",
    "classify.baselines.linear:TokenFrequencies",
    "baselines.guesses:FirstToken",
    "classify.baselines.linear:Pixels",
    "classify.baselines.linear:TfIdf",
    "classify.baselines.strong:Strong",
    "classify.baselines.frozen_encoder:FrozenEncoder",
    "baselines.guesses:CurrentToken",
    "baselines.guesses:PreviousToken",
    "baselines.guesses:CommonestSoFar",
    "baselines.ngrams:Unigrams",
    "baselines.ngrams:TokenUnigrams",
    "baselines.ngrams:Bigrams",
    "baselines.ngrams:Trigrams",
    "baselines.ngrams:Fivegrams",
)
"""Their files and classes. A model must beat the first that suits its task, to count as learned."""


def suitable(data: Dataset, metric: str, checkpoint: str | None) -> Iterator[Baseline]:
    for entry in BASELINES:  # imported only now, since scikit-learn is slow to import
        baseline = pkgutil.resolve_name(f"wideattn.{entry}")(data, metric, checkpoint)
        if baseline.suits():
            yield baseline


def fit_all(
    data: Dataset, metric: str, checkpoint: str | None = None
) -> tuple[pd.DataFrame, list[Baseline]]:
    """A column of test scores for each baseline that suits the data, and those to be timed."""
    columns, timed = {"label": data.test.labels} if data.target is Target.LABEL else {}, []
    for baseline in suitable(data, metric, checkpoint):
        try:
            baseline.fit()
            columns[baseline.name] = baseline.score(data.test)
        except Exception as error:
            if not columns.keys() - {"label"}:  # runs can be compared without any but the first
                raise
            cause = f"since it could not be fitted: {error!r}"
            warn(f'the baseline "{baseline.name}" is left out, {cause}')
        else:
            if baseline.is_timed:
                timed.append(baseline)
    return pd.DataFrame(columns), timed
