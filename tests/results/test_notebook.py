import json
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib as mpl
import matplotlib.figure
import pandas as pd
import pytest
from etils import epath

import wideattn
from tests.studies import TINY, tiny
from wideattn.report.status import describe
from wideattn.store.study_folder import StudyFolder

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def finished(tmp_path):
    shutil.unpack_archive(RELEASED / "format-1-finished.zip", tmp_path)
    return tmp_path / "study"


def python(code, *arguments):
    line = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_dir_shows_the_public_names():
    names = "build_model compare load_results load_run load_study sde_coefficients"
    assert set(names.split()) <= set(dir(wideattn)) == set(wideattn.__all__)
    assert all(callable(getattr(wideattn, name)) for name in dir(wideattn))


@pytest.mark.parametrize("archive", ["format-1.zip", "format-1-finished.zip"])
def test_the_tables_of_a_released_study_are_those_that_it_wrote(tmp_path, archive):
    shutil.unpack_archive(RELEASED / archive, tmp_path)
    results = wideattn.load_results(tmp_path / "study")
    for table, name in ((results.runs, "results"), (results.comparison, "comparison")):
        written = pd.read_csv(tmp_path / f"study/{name}.csv").dropna(axis=1, how="all")
        pd.testing.assert_frame_equal(table[written.columns], written, check_dtype=False)
    for name in results.runs.run:
        logged = pd.read_json(tmp_path / f"study/runs/{name}/metrics.jsonl", lines=True)
        own = results.curves[results.curves.run == name].reset_index()
        pd.testing.assert_frame_equal(own[logged.columns], logged)


def test_figures_are_matplotlibs_and_change_none_of_its_settings(finished):
    before, results = mpl.rcParams.copy(), wideattn.load_results(finished)
    assert results.profile.latency_ms.equals(pd.read_csv(finished / "profile.csv").latency_ms)
    usual = "accuracy answer compute learning-curves differences likeness trade-off cost"
    assert sorted(results.figure_names) == sorted(usual.split())
    figures = {name: results.figure(name) for name in results.figure_names}
    assert all(isinstance(figure, matplotlib.figure.Figure) for figure in figures.values())
    (axes,) = figures["accuracy"].axes
    drawn = [float(bars.lines[0].get_ydata()[0]) for bars in axes.containers]
    means = results.runs.groupby("shape", sort=False).test_balanced_accuracy.mean()
    assert drawn == pytest.approx((100 * means).tolist())
    assert figures["accuracy"]._repr_png_().startswith(b"\x89PNG")
    assert dict.items(mpl.rcParams) == dict.items(before)
    with pytest.raises(ValueError, match=r'no figure "speed"\. It has: .*accuracy'):
        results.figure("speed")


def test_a_metric_that_only_some_runs_logged_comes_through(finished):
    file = finished / "runs/1x2-seed1/metrics.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    more = [row | {"gradient_norm": row["step"] / 2, "phase": "warm"} for row in rows]
    before = wideattn.load_results(finished).figure("learning-curves").axes[1].lines
    file.write_text("".join(json.dumps(row) + "\n" for row in more))

    results = wideattn.load_results(finished)
    with_norm = results.curves.dropna(subset="gradient_norm")
    assert with_norm[["run", "phase"]].drop_duplicates().to_numpy().tolist() == [
        ["1x2-seed1", "warm"]
    ]
    (line,) = results.plot_curves("gradient_norm").axes[0].lines
    assert list(line.get_ydata()) == [row["step"] / 2 for row in rows]
    after = results.figure("learning-curves").axes[1].lines
    assert [list(one.get_ydata()) for one in after] == [list(one.get_ydata()) for one in before]
    with pytest.raises(ValueError, match=r'logged "seed"\. They have: loss'):
        results.plot_curves("seed")


@pytest.mark.parametrize("name", ["classifier", "language"])
def test_a_released_study_that_was_stopped(tmp_path, name):
    shutil.unpack_archive(RELEASED / "format-1-stopped.zip", tmp_path)
    results = wideattn.load_results(tmp_path / name)
    assert results.runs.status.tolist() == ["stopped"]
    assert results.comparison.empty and "verdict" in results.comparison
    assert results.profile.empty
    assert list(results.plot_curves().axes[0].lines[0].get_xdata()) == list(range(1, 15))
    with pytest.raises(ValueError, match="no figure yet"):
        results.figure("accuracy")
    table, *_, outlook = describe(StudyFolder(epath.Path(tmp_path / name)))
    assert table.cells.step[0].startswith("14") and "unknown" in outlook.text


def test_a_study_that_has_only_begun(tmp_path):
    with pytest.raises(ValueError, match=r"no study\.toml"):
        wideattn.load_results(tmp_path)
    StudyFolder(epath.Path(tmp_path)).claim(tiny({"sweep.model.pool": ["cls", "mean"]}))
    results = wideattn.load_results(tmp_path)
    assert results.runs.status.tolist() == ["left"] * 8
    assert list(results.curves) == ["run", "shape", "seed", "model.pool", "step", "loss"]
    with pytest.raises(ValueError, match="written its metrics yet"):
        results.plot_curves()


def test_it_needs_no_jax_and_writes_nothing(finished):
    before = {file: file.stat().st_mtime_ns for file in finished.rglob("*")}
    code = """
import sys, wideattn
results = wideattn.load_results(sys.argv[1])
results.figure("cost"), results.plot_curves()
assert not {"jax", "matplotlib.pyplot"} & set(sys.modules)
"""
    python(code, finished)
    assert before == {file: file.stat().st_mtime_ns for file in finished.rglob("*")}


@pytest.mark.slow
def test_the_library_changes_no_setting_of_jax_and_no_environment_variable(tmp_path):
    code = """
import os, sys
import jax, matplotlib
import sklearn  # importing it sets two variables for OpenMP, whoever does

def settings():
    return os.environ | jax.config.values | dict(dict.items(matplotlib.rcParams))

before = settings()
import wideattn
changes = {"shapes": ["1x2"], "seeds": [0], "train.steps": 2, "profile.enabled": True}
wideattn.compare(wideattn.load_study(sys.argv[1], changes), sys.argv[2])
wideattn.load_run(sys.argv[2] + "/runs/1x2-seed0").predict(["[MAX 2 9 ]"])
wideattn.load_results(sys.argv[2]).figure("accuracy")
after = settings()
changed = {key: after.get(key) for key in before | after if before.get(key) != after.get(key)}
assert not changed, changed
"""
    python(code, TINY, tmp_path)
