"""What the preset `classify` adds for a user's texts."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

import wideattn
from tests.studies import ONE_RUN
from wideattn.classify.baselines.strong import Strong
from wideattn.config.keys import to_toml
from wideattn.data import dataset
from wideattn.data.batches import batches_for
from wideattn.data.tokens.tokenisers import UNKNOWN


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    """The label shows only in a part of a word that occurs once."""
    file, stems = tmp_path_factory.mktemp("texts") / "texts.csv", {"a": "Größe", "b": "small"}
    rows = [(f"The {stems[label]}{n} one", label) for n in range(150) for label in stems]
    pd.DataFrame([*rows, ("x" * 5000, "a")], columns=["text", "label"]).to_csv(file, index=False)
    return {"data.path": str(file)}


def test_the_length_is_fitted_once_and_never_raised(texts, tmp_path):
    study = wideattn.load_study("classify", texts)
    assert study.data.length == 23
    (tmp_path / "again.toml").write_text(to_toml(study))
    assert wideattn.load_study(tmp_path / "again.toml") == study
    assert wideattn.load_study("classify", texts | {"data.length": 9}).data.length == 9
    assert wideattn.load_study("classify").data.length == 1023


def test_classify_learns_in_any_letter_case_beside_the_strong_baseline(texts, tmp_path):
    quick = {"train.steps": 40, "train.warmup": 5, "profile.enabled": False, "model.width": 16}
    study = wideattn.load_study("classify", texts | ONE_RUN | quick)
    assert wideattn.compare(study, tmp_path).test_accuracy[0] > 0.9
    found = wideattn.load_run(tmp_path / "runs/1x2-seed0").predict(["the größe", "THE GRÖSSE"])
    pd.testing.assert_series_equal(found.iloc[0], found.iloc[1], check_names=False)

    scores = pd.read_csv(tmp_path / "scores.csv").set_index("baseline")
    strong = scores.loc["word and character TF-IDF"]
    assert strong.score > 0.9 > scores.score["TF-IDF"]
    assert strong.latency_ms > 0 and strong.size_mb > 0
    assert set(json.loads((tmp_path / "recommendation.json").read_text())) >= {"choice", "run"}


def test_characters_counted_by_distinct_word_equal_those_counted_by_text(texts):
    data = dataset.load(wideattn.load_study("text", texts).data)
    model, some = Strong(data, "accuracy", None), ["The small7  one ONE", "größe", "?"]
    model.fit()
    vocabulary = model._characters.vocabulary_
    plain = CountVectorizer(analyzer="char_wb", ngram_range=(2, 5), vocabulary=vocabulary)
    np.testing.assert_array_equal(model._counts(some)[1].toarray(), plain.transform(some).toarray())


def test_rare_words_stand_in_for_unknown_ones_only_if_there_are_none(texts):
    def tokens(settings, rows=slice(None)):
        study = wideattn.load_study("text", texts | settings)
        batches = batches_for(dataset.load(study.data), study.train, 0, range(20), rows)
        return np.stack([batch["tokens"][:, :3] for batch in batches])

    unknown = tokens({}) == UNKNOWN
    assert unknown[..., 1].mean() == pytest.approx(0.2, abs=0.05)
    assert unknown[..., 0].mean() < 0.02
    np.testing.assert_array_equal(tokens({})[:, 16:], tokens({}, slice(16, 32)))
    assert not (tokens({"data.vocabulary": 50})[..., 2] == UNKNOWN).any()
