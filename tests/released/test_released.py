"""Each archive holds a study file, its data, and the folder that a release made of them.

Never make one again: add another when `FORMAT_VERSION` rises.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import wideattn
from tests.studies import cli
from wideattn.runs import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def released(request, tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / f"format-{request.param}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "study"


def test_a_run_scores_what_it_recorded(released):
    run = released / "runs" / "2x1-seed0"
    recorded = json.loads((run / "result.json").read_text())
    scores = json.loads(cli("evaluate", run).stdout)
    assert scores["accuracy"] == recorded["test_accuracy"]
    assert scores["loss"] == pytest.approx(recorded["test_loss"], rel=1e-4)
    assert list(wideattn.load_run(run).predict(["a fine film", "dull"]).label) == ["pos", "neg"]


def test_a_study_keeps_its_runs_and_finishes_one_from_its_checkpoint(released):
    before = pd.read_csv(released / "results.csv")
    broken = released / "runs" / "1x2-seed0"
    steps = (broken / "metrics.jsonl").read_text()
    (broken / "result.json").unlink()
    study = wideattn.load_study("reviews.toml", {"profile.enabled": False})
    wideattn.compare(study, released)
    after = pd.read_csv(released / "results.csv")
    pd.testing.assert_frame_equal(after[before.columns], before, rtol=1e-4)
    assert (broken / "metrics.jsonl").read_text() == steps
    assert "1x2" in (released / "report.md").read_text()
