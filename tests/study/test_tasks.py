"""Every task, from its files to its report."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import wideattn
from tests.data import files
from tests.studies import ONE_RUN, tiny

SOURCES = {
    "imdb-word": files.imdb_folder,
    "imdb-pairs": files.imdb_folder,
    "listops": files.lra_release,
    "matching": files.lra_release,
    "pathfinder": files.lra_release,
    "image": files.cifar_folder,
}


@pytest.mark.parametrize(
    "task",
    [
        task if task == "matching" else pytest.param(task, marks=pytest.mark.slow)
        for task in SOURCES
    ],
)
def test_a_task_trains_and_reports(tmp_path, task):
    data = {"task": task, "path": SOURCES[task](tmp_path), "vocabulary": 100}
    results = wideattn.compare(tiny(ONE_RUN | {"data": data, "train.steps": 2}), tmp_path / "out")
    assert results.status.tolist() == ["done"]
    text = (tmp_path / "out/report.md").read_text()
    assert "## By class" in text
    assert ("TF-IDF" in text) == task.startswith("imdb")


@pytest.mark.slow
def test_imbalanced_text_with_epochs_early_stopping_and_the_balanced_metric(tmp_path):
    files.table(300).to_csv(tmp_path / "mail.csv")
    settings = {"data.path": tmp_path / "mail.csv", "data.length": 8, "profile.enabled": False}
    study = wideattn.load_study("text", settings | ONE_RUN | {"train.epochs": 50})
    results = wideattn.compare(study, tmp_path / "out")

    run = (tmp_path / "out/runs/1x2-seed0").rename(tmp_path / "moved")
    assert "hello" in json.loads((run / "vocabulary.json").read_text())
    result, guesses = (
        json.loads((run / "result.json").read_text()),
        pd.read_csv(run / "predictions.csv"),
    )
    an_epoch = np.ceil(240 / 32)
    assert result["steps"] == result["best_step"] + study.train.patience * an_epoch
    expected = balanced_accuracy_score(guesses.label, guesses.prediction)
    assert results.test_balanced_accuracy[0] == pytest.approx(expected) == 1
    assert "| commonest label |  |  | 50.0 |" in (tmp_path / "out/report.md").read_text()
