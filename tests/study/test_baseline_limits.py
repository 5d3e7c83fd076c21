"""Baselines stay small with many classes, and never cost a study its runs."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import wideattn
from tests.studies import ONE_RUN, tiny
from wideattn.baselines import fit_all
from wideattn.classify.baselines import linear
from wideattn.config.data import DataConfig
from wideattn.data import dataset

CLASSES = 20


@pytest.fixture(scope="module")
def many_classes(tmp_path_factory):
    """A text has two of its class's five words, and six that tell nothing."""
    file, rng = tmp_path_factory.mktemp("classes") / "data.csv", np.random.default_rng(0)
    rows = []
    for label in np.arange(1000) % CLASSES:
        words = [f"c{label}w{n}" for n in rng.integers(5, size=2)]
        words += [f"any{n}" for n in rng.integers(30, size=6)]
        rows.append((" ".join(words), f"class {label}"))
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(file, index=False)
    return dataset.load(DataConfig(task="text", path=str(file), length=8, tokens="word"))


@pytest.mark.parametrize(
    ("limit", "metric"), [("_MOST_WEIGHTS", "accuracy"), ("_MOST_LOGITS", "balanced_accuracy")]
)
def test_many_classes_are_fitted_one_by_one_to_like_predictions(
    many_classes, monkeypatch, limit, metric
):
    at_once = fit_all(many_classes, metric)[0]
    fitted, fit = [], LogisticRegression.fit

    def counting(self, features, labels, *more, **options):
        fitted.append(len(np.unique(labels)))
        return fit(self, features, labels, *more, **options)

    monkeypatch.setattr(LogisticRegression, "fit", counting)
    monkeypatch.setattr(linear, limit, 100, raising=False)
    one_by_one = fit_all(many_classes, metric)[0]
    assert fitted == [2] * 2 * CLASSES
    for name in ("token frequencies", "TF-IDF"):
        assert (one_by_one[name] == at_once[name]).mean() > 0.95
        assert (one_by_one[name] == many_classes.test.labels).mean() > 0.95


def test_a_baseline_that_fails_is_left_out_and_the_runs_are_reported(tmp_path, monkeypatch, capsys):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr(LogisticRegression, "fit", exhausted)
    assert wideattn.compare(tiny(ONE_RUN), tmp_path).status[0] == "done"
    assert 'the baseline "token frequencies" is left out' in capsys.readouterr().err
    (file,) = tmp_path.glob("baselines/*.csv")
    assert list(pd.read_csv(file)) == ["label", "commonest label", "first token"]
