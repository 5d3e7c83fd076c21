import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from etils import epath

import wideattn
from tests.data.test_text import load
from tests.pretrained.checkpoints import as_roberta, saved
from tests.studies import cli, tiny
from wideattn import baselines
from wideattn.classify.baselines import linear
from wideattn.classify.onnx import export as for_onnx
from wideattn.store.study_folder import StudyFolder
from wideattn.study.shipping import ship
from wideattn.system.errors import UserError

WORDS = ["fine", "dull", "film", "Café", "x²", "İs", "हिन्दी", "isn't", "a", "?!", "a_b"]


def table(file, classes, count=300):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS, rng.integers(1, 9))) for _ in range(2 * count)]
    rows = pd.DataFrame({"text": texts[:count], "pair": texts[count:]})
    rows["label"] = ["abc"[min(text.count("f"), classes - 1)] for text in rows.text]
    rows.to_csv(file, index=False)
    return file


@pytest.mark.parametrize(
    ("classes", "settings"),
    [
        (2, {"length": 20}),
        (3, {"tokens": "word", "lowercase": True, "pair_column": "pair"}),
        (3, {"pair_column": "pair", "length": 15, "tokeniser": "roberta"}),
    ],
)
def test_each_baseline_of_texts_is_exported_as_it_was_fitted(
    tmp_path, monkeypatch, classes, settings
):
    checkpoint = None
    if "tokeniser" in settings:
        checkpoint = str(saved(tmp_path / "model"))
        as_roberta(tmp_path / "model", unigram=True)
        settings = settings | {"tokeniser": checkpoint}
        monkeypatch.setattr(linear, "_MOST_WEIGHTS", 0)  # so that classes are fitted one by one
    data = load(table(tmp_path / "a.csv", classes), **settings)
    _, *learners = baselines.suitable(data, "accuracy", checkpoint)
    assert len(learners) == (4 if checkpoint else 3)
    for baseline in learners:
        baseline.fit()
        exported = for_onnx.of_baseline(baseline.as_model(), data).classifier()
        found = exported.logits(data.texts(data.train, keep_case=True)).argmax(1)
        np.testing.assert_array_equal(found, baseline.predict(data.train), baseline.name)


def compared(folder, changes):
    data = {"task": "text", "path": str(table(folder / "a.csv", 2, 900)), "tokens": "word"}
    settings = {"shapes": ["1x2"], "data": data, "data.train_examples": "all"}
    wideattn.compare(tiny(settings | changes), folder / "out")
    return StudyFolder(epath.Path(folder / "out"))


@pytest.fixture(scope="module")
def of_a_baseline(tmp_path_factory):
    return compared(tmp_path_factory.mktemp("baseline"), {"train.learning_rate": 1e-9})


def test_a_recommended_baseline_runs_without_wideattn_or_a_pickle(of_a_baseline):
    done, folder = cli("export", of_a_baseline.path), of_a_baseline.path / "export-onnx"
    assert done.returncode == 0 and "gives the labels that the study scored" in done.stderr
    assert {file.suffix for file in folder.iterdir()} == {".json", ".onnx", ".py"}
    blocked = "import sys, runpy; sys.modules.update(jax=None, wideattn=None, sklearn=None); "
    script = blocked + "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    line = [sys.executable, "-c", script, folder / "predict.py", "a fine film", "dull a", ""]
    lines = subprocess.run(line, capture_output=True, check=True).stdout.splitlines()
    assert [json.loads(one)["label"] for one in lines[:2]] == ["b", "a"] and len(lines) == 3


def test_an_export_that_differs_from_the_scored_labels_is_not_written(
    of_a_baseline, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        linear, "coefficients", lambda *_: (np.zeros((9999, 2)), np.array([0.0, 9]))
    )
    monkeypatch.setattr("wideattn.classify.baselines.strong.coefficients", linear.coefficients)
    with pytest.raises(UserError, match="another label than the study scored"):
        ship(of_a_baseline, "onnx", epath.Path(tmp_path / "export"), False, 0, {})
    with pytest.raises(UserError, match="with --format onnx"):
        ship(of_a_baseline, "jax", None, False, 0, {})
    assert not list(tmp_path.iterdir())


def test_a_recommended_run_is_exported_and_an_undecided_study_names_its_best(tmp_path):
    train = {"steps": 150, "eval_every": 150, "checkpoint_every": 150, "batch": 32}
    study = compared(tmp_path, {"train": train, "model.scale_embeddings": True, "model.dropout": 0})
    for file in study.path.glob("baselines/*.csv"):  # only the commonest label is left
        pd.read_csv(file).iloc[:, :2].to_csv(file, index=False)
    (tmp_path / "a.csv").rename(tmp_path / "b.csv")
    with pytest.raises(UserError, match="If the data has moved"):
        ship(study, "onnx", None, False, 0, {})
    files = ship(study, "onnx", None, False, 0, {"data.path": str(tmp_path / "b.csv")})
    assert "baseline" not in json.loads(files[-1].read_text())
    settings = study.path / "study.toml"
    settings.write_text(settings.read_text().replace("[profile]", "[profile]\nbudget_ms = 1.0"))
    with pytest.raises(UserError, match=r"recommends nothing.* is .*runs/1x2-seed"):
        ship(study, "onnx", None, False, 0, {})
