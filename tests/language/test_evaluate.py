"""A whole study on test sets and on a second corpus, and its probes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import wideattn
from tests import corpora
from tests.language.checkpoints import CHOICES, pairs, written
from tests.studies import cli
from wideattn.store import storage
from wideattn.store.scored import Model, Scored
from wideattn.store.study_folder import StudyFolder
from wideattn.trained import evaluate
from wideattn.trained.export import export

TRAIN = corpora.texts()


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("tests")
    corpora.saved(place / "data/train.jsonl", TRAIN)
    corpora.saved(place / "data/test.jsonl", corpora.texts(12, seed=1))
    changes = {"shapes": ["2x4", "1x4"], "seeds": [0, 1], "train.steps": 40}
    changes |= {"data.length": 32, "train.eval_every": 40, "train.checkpoint_every": 40}
    wideattn.compare(corpora.study(place / "data", changes), place / "study")
    seen = [" ".join(text.upper().split(" ")[:4]) for text in TRAIN[:6]]
    seen = [{"sentence_good": text, "sentence_bad": "a"} for text in seen]
    written(place / "sets/grammar/first.jsonl", [*seen, *pairs(20, 0)])
    written(place / "sets/grammar/second.jsonl", pairs(20, 1))
    written(place / "sets/quiz.jsonl", [row | {"query": f"{n}?"} for n, row in enumerate(CHOICES)])
    done = cli("evaluate", place / "study", "--tests", place / "sets")
    assert done.returncode == 0, done.stderr
    return place


@pytest.fixture
def study(place, tmp_path):
    return shutil.copytree(place / "study", tmp_path / "study")


def test_every_shape_is_paired_on_the_items_that_training_lacks(place):
    tests, items = (pd.read_csv(place / f"study/{name}.csv") for name in ("tests", "items"))
    assert set(pd.read_csv(place / "study/comparison.csv")) <= set(tests)
    rows = tests.set_index(["test", "shape"])
    first = items[items.test == "first"]
    left_out = 26 - first["item"].nunique()
    assert 4 <= left_out <= 6 and set(first["item"]) >= set(range(6, 26))
    assert rows.in_train["first", "1x4"] == rows.in_train["grammar", "1x4"] == left_out
    means = first.groupby(first.run.str[:3]).correct.mean()
    assert rows.difference["first", "1x4"] == pytest.approx(means["1x4"] - means["2x4"])
    of_both = rows.score[[("first", "2x4"), ("second", "2x4")]].mean()
    assert rows.loc[("grammar", "2x4"), ["items", "score"]].tolist() == pytest.approx([2, of_both])
    assert (place / "study/report.md").read_text().count("occur in the training data") == 1


def test_finished_scores_are_kept_until_a_run_is_trained_afresh(place, study):
    before = (study / "tests.csv").read_text()
    done = cli("evaluate", study, "--tests", place / "sets/quiz.jsonl")
    assert done.stderr.count("scored earlier") == 4 and (study / "tests.csv").read_text() == before
    file = study / "runs/1x4-seed1/result.json"
    result = json.loads(file.read_text())
    probes = result.pop("probes")
    file.write_text(json.dumps(result))
    assert cli("report", study).returncode == 0
    assert "1x4-seed1" not in set(pd.read_csv(study / "items.csv").run)
    assert "has yet to score 1x4-seed1" in (study / "report.md").read_text()
    done = cli("evaluate", study, "--tests", place / "sets")
    assert done.stderr.count("scored earlier") == 3 and (study / "tests.csv").read_text() == before
    (kept,) = study.glob("scored/*/probes.json")
    assert json.loads(kept.read_text()) == probes


def test_a_run_and_its_export_score_alike(place, tmp_path):
    run = wideattn.load_run(place / "study/runs/2x4-seed0")
    export(run, "hf", tmp_path / "export", False, 0)
    given = run.folder.path, tmp_path / "export", "--tests", place / "sets/grammar/second.jsonl"
    done = cli("evaluate", *given, "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    items = pd.read_csv(tmp_path / "out/items.csv").set_index("run").log_probability
    np.testing.assert_allclose(items["export"], items["2x4-seed0"], atol=1e-3)
    assert pd.read_csv(tmp_path / "out/tests.csv").verdict[1] in ("inconclusive", "not-learned")


def test_a_second_corpus_gets_a_verdict(study, tmp_path):
    file = corpora.saved(tmp_path / "news.jsonl", [*corpora.texts(9, seed=5), *TRAIN[:20]])
    done = cli("evaluate", study, "--file", file)
    assert done.returncode == 0, done.stderr
    rows = pd.read_csv(study / "tests.csv").query("test == 'news'").set_index("shape")
    runs = [wideattn.load_run(study / f"runs/1x4-seed{seed}") for seed in (0, 1)]
    each = pd.DataFrame(evaluate.on_file(run, run.study.data, str(file)) for run in runs).iloc[
        :, 1:
    ]
    assert rows.score["1x4"] == pytest.approx(each.bits_per_byte.mean())
    assert rows.in_train["1x4"] == each.in_train[0] > 10 and rows.verdict.notna()["1x4"]


def test_the_probes_are_the_plain_losses(place):
    run = wideattn.load_run(place / "study/runs/2x4-seed0")
    batch, probes = run.own_data(run.study.data).test.batch(), run.result["probes"]

    def losses(tokens, targets):
        each = log_softmax(np.asarray(run.model(tokens)), -1)
        return -np.take_along_axis(each, targets[..., None], -1)[..., 0]

    scored = batch["targets"] >= 0
    later = losses(**batch)[:, 16:][scored[:, 16:]].mean()
    assert list(probes["loss_by_position"]) == ["1", "2", "4", "8", "16", "32"]
    assert probes["loss_by_position"]["32"] == pytest.approx(later, abs=1e-3)
    strings = np.random.default_rng(0).choice(np.unique(batch["targets"][scored]), (128, 16))
    twice = np.hstack([strings, strings])
    each = losses(twice[:, :-1] + 1, twice[:, 1:])
    np.testing.assert_allclose(probes["copying"], (each[:, :15] - each[:, 16:]).mean(1), atol=1e-3)
    assert len(pd.read_csv(place / "study/copying.csv")) == 2


def test_the_recommendation_says_where_a_test_contradicts_the_loss(study):
    folder = StudyFolder(storage.path_of(study))
    scored = Scored(folder.path)
    (test,) = (one for one in scored.tests() if one.name == "second")
    for run in folder.started_runs():
        key, right = Model.of(run, "").key, [int(run.name.startswith("1x4"))] * 20
        scored.put(key, test.key, scored.get(key, test.key) | {"score": right})
    assert cli("report", folder.path).returncode == 0
    reason = json.loads((study / "recommendation.json").read_text())["reason"]
    assert "does not: 1x4 is better than 2x4 on second (+100.0 points)" in reason
    rows = pd.read_csv(study / "tests.csv").query("test == 'second'").set_index("shape")
    assert rows.score_low["2x4"] == 0 < rows.score_high["2x4"]
    assert rows.score_low["1x4"] < rows.score_high["1x4"] == 1


def test_mistaken_commands_are_refused(place, study, tmp_path):
    tests = "--tests", place / "sets"
    for arguments, message in [
        ((study,), "Give --tests PATH or --file PATH"),
        ((study / "runs/1x4-seed0", *tests, "--out", study), "a study's own folder"),
        ((study, *tests, "--set", "model.width=2"), "and not model.width"),
        ((tmp_path / "none", *tests), "does not exist"),
    ]:
        done = cli("evaluate", *arguments)
        assert done.returncode == 2 and message in done.stderr, done.stderr


def test_a_run_whose_corpus_has_moved_is_scored_only_with_it(place, tmp_path):
    arguments = "evaluate", place / "study/runs/1x4-seed0", "--out", tmp_path / "out"
    arguments += "--tests", place / "sets/grammar/first.jsonl"
    (place / "data").rename(tmp_path / "moved")
    try:
        refused = cli(*arguments)
        done = cli(*arguments, "--set", f"data.path={tmp_path / 'moved'}")
    finally:
        (tmp_path / "moved").rename(place / "data")
    assert refused.returncode == 2 and "--set data.path=PATH" in refused.stderr, refused.stderr
    assert done.returncode == 0 and pd.read_csv(tmp_path / "out/tests.csv").in_train[0] >= 4
