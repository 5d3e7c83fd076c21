"""Each archive holds a study file, its data, and the folder that a release made of them.

Never make one again: add others for each release. Those of no named release are the first's.
A `-finished` study has a profile.
The `-stopped` ones had SIGTERM at step 14, and stand beside the metrics of an unbroken run.
"""

import itertools
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from etils import epath
from scipy import stats

import wideattn
from tests.studies import cli, curves_of, sets
from wideattn.store import storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError

HERE = Path(__file__).parent


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda kind: shutil.unpack_archive(HERE / f"format-1{kind}.zip", tmp_path)


@pytest.fixture
def released(unpack, tmp_path):
    unpack("")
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
    with pytest.raises(UserError, match=f"data.train_unknown is false.*compare {released}`"):
        wideattn.compare(wideattn.load_study("reviews.toml"), released)
    wideattn.compare(wideattn.load_study(released, {"profile.enabled": False}), released)
    after = pd.read_csv(released / "results.csv")
    pd.testing.assert_frame_equal(after[before.columns], before, rtol=1e-4)
    assert (broken / "metrics.jsonl").read_text() == steps
    assert "1x2" in (released / "report.md").read_text()


@pytest.fixture
def later_release(tmp_path):
    """Runs the command of a copy of the package whose schema has one more setting a section."""
    copy = shutil.copytree(Path(wideattn.__file__).parent, tmp_path / "later" / "wideattn")
    for file, line in (
        ("config/data.py", "class Graphs(Section):\n"),
        ("model/settings/definition.py", "class ModelDefinition(Section):\n"),
        ("config/train.py", "class TrainConfig(Section):\n"),
    ):
        source = (copy / file).read_text()
        assert line in source
        (copy / file).write_text(source.replace(line, f"{line}    novelty: int = 7\n"))

    def run(*arguments):
        done = cli(*arguments, env=os.environ | {"PYTHONPATH": str(copy.parent)})
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("config", "demo").count("novelty = 7") == 3
    return run


def with_todays_intervals(scores, study):
    """A release's accuracies, whose intervals could have no width, or pass 0 and 1."""
    examples = len(pd.read_csv(next(study.glob("runs/*/predictions.csv"))))
    least = stats.binomtest(0, examples).proportion_ci().high
    half = (scores.high - scores.score).clip(lower=least)
    return scores.assign(
        low=(scores.score - half).clip(0), high=(scores.score + half).clip(upper=1)
    )


@pytest.mark.slow
def test_a_finished_study_keeps_its_latency_and_predictions_under_a_new_setting(
    unpack, later_release
):
    unpack("-finished")
    before = pd.read_csv("study/scores.csv")
    later_release("report", "study")
    assert "Inference at batch 1, fast readout" in Path("study/report.md").read_text()
    found = pd.read_csv("study/scores.csv")[before.columns]
    pd.testing.assert_frame_equal(found, with_todays_intervals(before, Path("study")))

    texts = "a fine film", "dull"
    lines = later_release("predict", "study/runs/2x1-seed0", *texts, "--format", "jsonl")
    expected = Path("predicted.jsonl").read_text()
    for line, recorded in zip(lines.splitlines(), expected.splitlines(), strict=True):
        chances = json.loads(recorded)["probabilities"]
        assert json.loads(line)["probabilities"] == pytest.approx(chances, abs=1e-5)


@pytest.mark.parametrize("name", ["classifier", pytest.param("language", marks=pytest.mark.slow)])
def test_a_stopped_study_resumes_as_the_release_would_have(unpack, later_release, name):
    unpack("-stopped")
    (run,) = Path(name).glob("runs/*")
    begun = (run / "metrics.jsonl").read_text().splitlines()
    # The first release read a table for `lm` as plain text, which today takes that name.
    path = shutil.copy("reviews.csv", "reviews.txt") if name == "language" else "reviews.csv"
    later_release("compare", name, *sets(f"data.path={path}"))
    assert (run / "metrics.jsonl").read_text().splitlines()[:14] == begun
    found = pd.read_json(run / "metrics.jsonl", lines=True)
    unbroken = pd.read_json(f"{name}-unbroken.jsonl", lines=True)
    pd.testing.assert_frame_equal(found[unbroken.columns], unbroken, rtol=2e-3, atol=1e-5)
    assert "it pools runs that differ in wideattn" in Path(name, "report.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "text"),
    [
        ("classify", {"data.path": "reviews.csv"}, "a fine film"),
        ("finetune", {"data.path": "reviews.csv", "model.pretrained": "encoder"}, "a fine film"),
        ("plug-ins", {}, "1 0 1 1"),
    ],
)
def test_the_second_releases_folders_report_predict_and_resume(unpack, name, settings, text):
    """Its `stopped` had SIGTERM at step 6 of seed 1. Its plug-ins are the examples of its docs."""
    unpack("-second-release")
    finished, stopped = Path(name, "finished"), Path(name, "stopped")
    before = pd.read_csv(finished / "scores.csv")
    reported = cli("report", finished)
    assert reported.returncode == 0, reported.stderr
    found = pd.read_csv(finished / "scores.csv")
    pd.testing.assert_frame_equal(found, with_todays_intervals(before, finished))

    first, second = sorted(finished.glob("runs/*"))
    predicted = cli("predict", first, text, "--format", "jsonl")
    chances = json.loads(Path(name, "predicted.jsonl").read_text())["probabilities"]
    assert json.loads(predicted.stdout)["probabilities"] == pytest.approx(chances, abs=1e-5)

    resumed = cli(
        "compare", f"{name}.toml", "--out", stopped, *sets(*map("=".join, settings.items()))
    )
    assert "resuming from step 6" in resumed.stderr, resumed.stderr
    found, unbroken = (curves_of(folder / "runs" / second.name) for folder in (stopped, finished))
    pd.testing.assert_frame_equal(found, unbroken, rtol=2e-4, atol=1e-6)
    for file in finished.glob("baselines/*.csv"):
        pd.testing.assert_frame_equal(
            pd.read_csv(stopped / "baselines" / file.name), pd.read_csv(file)
        )
    assert "provisional" not in reported.stdout and not predicted.stderr
    if (profile := finished / "profile.csv").exists():
        assert len(wideattn.load_results(finished).profile) == len(pd.read_csv(profile))


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_the_third_releases_corpus_opens_without_a_write_and_then_reports_and_exports(unpack):
    unpack("-third-release")
    before, run = contents("corpus"), wideattn.load_run("corpus/runs/1x2-seed0")
    written = json.loads(Path("generated.jsonl").read_text())
    assert run.generate(written["prompt"], tokens=8) == [written["continuation"]]
    for path in ("documents.jsonl", "tokens"):  # the second was prepared by that release
        data = run.own_data(run.study.data.model_copy(update={"path": path}))
        assert len(data.test) == run.result["test_examples"]
    assert len(wideattn.load_results("corpus").profile) == len(pd.read_csv("corpus/profile.csv"))
    assert contents("corpus") == before

    Path("corpus/figures/mine.pdf").write_text("mine")
    Path("corpus/report.md").write_text(edited := before[Path("corpus/report.md")].decode() + "Hm")
    scores = pd.read_csv("corpus/scores.csv")
    assert cli("report", "corpus").returncode == 0
    pd.testing.assert_frame_equal(pd.read_csv("corpus/scores.csv"), scores)
    assert Path("corpus/earlier-release/report.md").read_text() == edited
    assert Path("corpus/figures/mine.pdf").read_text() == "mine"
    assert cli("export", run.folder.path, "--format", "hf").returncode == 0
    weights = Path("corpus/runs/1x2-seed0/export-hf/model.safetensors")
    assert weights.read_bytes() == before[weights]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "run", "went_on"),
    [
        ("ladder", "1x2-steps=20-seed0", "resuming from step 13"),
        ("ladder", "1x2-steps=20-seed0", "branching off 1x2-steps=10-seed0 at step 8"),
        ("student", "1x2-seed0", "resuming from step 6"),
    ],
)
def test_the_third_releases_branch_and_student_resume_as_it_would_have(unpack, name, run, went_on):
    unpack("-third-release")
    if "branching" in went_on:
        shutil.rmtree(f"{name}/runs/{run}")
    assert name != "ladder" or "both a preset and" in cli("compare", name).stderr
    done = cli("compare", f"./{name}")
    assert done.returncode == 0 and went_on in done.stderr, done.stderr
    found = curves_of(f"{name}/runs/{run}")
    unbroken = pd.read_json(f"{name}-unbroken.jsonl", lines=True)
    pd.testing.assert_frame_equal(found, unbroken, rtol=2e-4, atol=1e-6)
    assert not json.loads(Path(name, "recommendation.json").read_text())["final"]
    again = cli("compare", f"{name}.toml", "--out", name)
    if name == "ladder":  # whose file extends a preset that has changed
        assert again.returncode == 2 and "`wideattn compare ./ladder` goes on" in again.stderr
    else:
        assert again.returncode == 0


@pytest.mark.parametrize(
    ("kind", "folder", "cause"),
    [
        ("-third-release", "overlapping", "train had 90 examples.*earlier release.*10 row"),
        ("-first-rules", "out", "are scores"),
    ],
)
def test_data_that_is_now_read_otherwise_is_refused_and_the_results_and_models_open(
    unpack, kind, folder, cause
):
    unpack(kind)
    before, run = contents(folder), wideattn.load_run(f"{folder}/runs/1x2-seed0")
    with pytest.raises(UserError, match=cause):
        wideattn.compare(wideattn.load_study(folder, {"seeds": [0, 1]}), folder)
    with pytest.raises(UserError, match=cause):
        run.own_data(run.study.data)
    assert {k: v for k, v in contents(folder).items() if k.name != ".lock" or k in before} == before
    assert run.predict(["a fine film"]).label[0] in run.labels
    scores = pd.read_csv(f"{folder}/scores.csv")
    assert cli("report", folder).returncode == 0
    pd.testing.assert_frame_equal(pd.read_csv(f"{folder}/scores.csv")[scores.columns], scores)


def test_a_study_file_that_the_third_release_printed_is_the_study(unpack):
    unpack("-third-release")
    place = {"data.path": "reviews.csv"}
    assert wideattn.load_study("printed.toml", place) == wideattn.load_study("student.toml", place)


def test_a_migration_that_is_killed_at_any_write_loses_nothing(unpack, tmp_path, monkeypatch):
    unpack("-third-release")
    original, write = StudyFolder(epath.Path("ladder")).study(), storage.write
    runs = wideattn.load_results("ladder").runs

    def migrated(path, writes):
        def dying(*arguments):
            if next(writes) == 0:
                raise InterruptedError
            write(*arguments)

        monkeypatch.setattr(storage, "write", dying)
        folder = StudyFolder(epath.Path(path))
        folder.check_can_write(original)
        folder.claim(original)

    for allowed in range(4):  # the copy, the record, study.toml and the record again
        copy = shutil.copytree("ladder", tmp_path / f"copy-{allowed}")
        with pytest.raises(InterruptedError):
            migrated(copy, itertools.count(allowed, -1))
        pd.testing.assert_frame_equal(wideattn.load_results(copy).runs, runs)
        migrated(copy, itertools.repeat(1))
        assert (copy / "study.toml").read_text().startswith("# format 2")
        assert wideattn.load_results(copy).study == original


@pytest.mark.slow
def test_a_sweep_of_attention_under_completep_keeps_each_types_scale(unpack):
    unpack("-completep")
    before = pd.read_csv("types/results.csv")
    for file in Path("types").glob("runs/*/result.json"):
        file.unlink()  # so that each run is scored again, from its checkpoint
    after = wideattn.compare(wideattn.load_study("types"), "types")
    assert list(after.attention) == list(before.attention) == ["softmax", "local"]
    pd.testing.assert_series_equal(after.test_loss, before.test_loss, rtol=1e-5)
