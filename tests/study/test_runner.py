import numpy as np
import pandas as pd
import pytest
from etils import epath

import wideattn
from tests.data.files import imdb_folder
from tests.studies import ONE_RUN, TINY, programs_for, tiny
from wideattn.config.sweep import expand
from wideattn.data import dataset
from wideattn.inference import evaluation
from wideattn.parallel.sharded import Program
from wideattn.store.run_folder import RunFolder
from wideattn.system.errors import UserError
from wideattn.training.checkpoints import Checkpoints

RUN = "runs/1x2-seed0"


def test_the_weights_tested_are_those_best_on_validation(out):
    run, folder = expand(tiny(ONE_RUN))[0], RunFolder(epath.Path(out / RUN))
    result, metrics = folder.result(), pd.DataFrame(folder.metrics()).set_index("step")
    assert result["best_step"] == metrics.validation_accuracy.idxmax() < 12
    programs, data = programs_for(run), dataset.load(run.study.data)
    with Checkpoints(folder.checkpoints) as checkpoints:
        best = checkpoints.restore(programs.training.abstract_state).best
    for name in ("validation", "test"):
        split = data.splits[name]
        scored = evaluation.score(programs.inference, best, split, "accuracy")
        assert scored.scores["loss"] == result[f"{name}_loss"]
    np.testing.assert_array_equal(folder.predictions().prediction, scored.examples.prediction)
    assert list(folder.path.glob("events.out.tfevents.*"))


def test_the_reference_names_every_file_of_a_study(out):
    reference = (TINY.parents[1] / "docs/reference/files.md").read_text()
    entries = [*out.iterdir(), *(out / RUN).iterdir()]
    names = [f"{one.name}/" if one.is_dir() else one.name for one in entries if one.name != ".lock"]
    unnamed = [name for name in names if f"`{name}`" not in reference]
    assert [name.rpartition(".tfevents")[0] for name in unnamed] == ["events.out"]


@pytest.mark.slow
def test_added_seeds_and_shapes_are_trained_and_seeds_compile_once(out, monkeypatch):
    before, compiled, lower = (out / RUN / "result.json").stat().st_mtime_ns, [], Program.lower
    monkeypatch.setattr(Program, "lower", lambda self: compiled.append(self) or lower(self))
    results = wideattn.compare(tiny({"seeds": [0, 1, 2], "train.checkpoint_every": 50}), out)
    assert (out / RUN / "result.json").stat().st_mtime_ns == before
    assert results.status.tolist() == ["done"] * 6
    assert results.test_accuracy.tolist() == pd.read_csv(out / "results.csv").test_accuracy.tolist()
    assert len(compiled) == 2 * 3 + 1  # initialising, a step and evaluating; and 1x2's tables


def test_another_study_is_refused_by_key_and_nothing_is_touched(out):
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    with pytest.raises(UserError, match=r"train\.steps is 12 there and 13 here"):
        wideattn.compare(tiny(ONE_RUN | {"train.steps": 13}), out)
    assert before == {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}


@pytest.mark.slow
def test_other_data_is_refused_but_the_same_data_may_move(tmp_path):
    def compare(path):
        data = {"task": "imdb-byte", "path": path}
        return wideattn.compare(tiny(ONE_RUN | {"data": data, "train.steps": 1}), tmp_path / "out")

    first = compare(imdb_folder(tmp_path))
    moved = (tmp_path / "aclImdb").rename(tmp_path / "elsewhere")
    assert compare(moved).equals(first)
    (moved / "test/pos/0_7.txt").write_text("edited")
    with pytest.raises(UserError, match="other data"):
        compare(moved)


def test_a_run_in_use_is_refused(out):
    with RunFolder(epath.Path(out / RUN)).locked(), pytest.raises(UserError, match="in use"):
        wideattn.compare(tiny(ONE_RUN | {"seeds": [5, 0]}), out)
    assert wideattn.load_study(out / "study.toml").seeds == [0]


@pytest.mark.slow
def test_failed_runs_are_recorded_and_what_did_not_fit_is_tried_again(tmp_path):
    rates = ONE_RUN | {"sweep": {"train.learning_rate": [1e30, 0.01]}}
    cramped = wideattn.compare(tiny(rates | {"mesh.memory_gb": 1e-6}), tmp_path)
    assert cramped.reason.str.startswith("does not fit").all()
    results = wideattn.compare(tiny(rates), tmp_path)
    assert results.status.tolist() == ["failed", "done"]
    assert results.reason[0].startswith("diverged")
    assert "diverged" in (tmp_path / "report.md").read_text()
