"""A study that is under way: its log, `wideattn status`, and its report."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pandas as pd
import pytest
from etils import epath
from fsspec.implementations.memory import MemoryFileSystem

import wideattn
from tests.report.folders import made_up
from tests.studies import ONE_RUN, outcome, tiny
from wideattn.config.sweep import expand
from wideattn.report import publish
from wideattn.report.notebook import Results
from wideattn.report.status import describe
from wideattn.results import status
from wideattn.store import progress
from wideattn.store.study_folder import StudyFolder
from wideattn.study import tracking
from wideattn.system.errors import WriteFailed

STUDY = {"seeds": [7, 1, 3]}
WITHOUT_JAX = "import sys; sys.modules['jax'] = None; from wideattn.cli import main; main()"


def statuses(path):
    folder = StudyFolder(epath.Path(path))
    return {one.run.name: one for one in status.read(folder, expand(folder.study()))}


def files(path):
    return {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in path.rglob("*")}


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """Six runs, of which the sixth is watched at step 9 and then stopped."""
    seen = SimpleNamespace(out=tmp_path_factory.mktemp("interrupted"))
    observe, write, written = tracking.RunTracker.observe, progress.write, threading.Event()

    def noting(folder, now):
        is_awaited = (folder.name, now.step) == ("1x2-seed3", 9)
        write(folder, now)
        if is_awaited:
            written.set()

    def watching(self, step, rows):
        note = observe(self, step, rows)
        if step == 9 and (seen.out / "runs/1x2-seed3").exists():
            assert written.wait(60)
            seen.running = statuses(seen.out)
            seen.words = describe(StudyFolder(epath.Path(seen.out)))[-1].text
            seen.results = wideattn.load_results(seen.out)
            raise KeyboardInterrupt
        return note

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stderr(io.StringIO()) as log:
        patch.setattr(tracking.RunTracker, "observe", watching)
        patch.setattr(progress, "write", noting)
        with pytest.raises(KeyboardInterrupt):
            wideattn.compare(tiny(STUDY), seen.out)
    seen.log = log.getvalue().splitlines()
    return seen


@pytest.fixture
def out(interrupted, tmp_path):
    return shutil.copytree(interrupted.out, tmp_path / "copy")


def test_runs_train_seed_by_seed_and_each_says_what_the_study_has_left(interrupted):
    lines = [line for line in interrupted.log if line.startswith("[")]
    order = [line.split()[1].rstrip(":") for line in lines]
    assert order == ["2x1-seed7", "1x2-seed7", "2x1-seed1", "1x2-seed1", "2x1-seed3"]
    assert "; the study has at least " in lines[0]
    assert all("; the study has about " in line for line in lines[1:])


def test_the_log_gives_each_validation_score_once(interrupted):
    metrics = pd.read_json(interrupted.out / "runs/1x2-seed7/metrics.jsonl", lines=True)
    lines = [line for line in interrupted.log if line.startswith("1x2-seed7: step")]
    for line, row in zip(lines, metrics.dropna().itertuples(), strict=True):
        scores = f"step {row.step}, loss {row.loss:.3f}, validation {row.validation_accuracy:.1%}"
        assert line.startswith(f"1x2-seed7: {scores}, the study has about ")


def test_a_running_run_shows_its_step_and_score(interrupted):
    last = interrupted.running["1x2-seed3"]
    logged = [line for line in interrupted.log if line.startswith("1x2-seed3: step")]
    best = max(float(line.split("validation ")[1].partition("%")[0]) for line in logged)
    assert (last.state, last.step, 100 * last.validation) == ("running", 9, pytest.approx(best))
    assert interrupted.words.startswith("Time left: about ")
    assert interrupted.results.runs.status.tolist() == ["done"] * 5 + ["running"]


def test_the_command_needs_no_jax_and_changes_nothing(out):
    before = files(out)
    line = [sys.executable, "-c", WITHOUT_JAX, "status", out]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, files(out)) == (0, before), done.stderr
    assert "6 runs, 5 done, 0 running, 1 stopped, 0 failed, 0 left" in done.stdout
    assert "Time left: about" in done.stdout and "No run is training now" in done.stdout
    rows = {words[0]: words[1:] for words in map(str.split, done.stdout.splitlines()) if words}
    result = json.loads((out / "runs/2x1-seed7/result.json").read_text())
    scores = [f"{100 * result[f'{split}_accuracy']:.1f}" for split in ("validation", "test")]
    assert rows["2x1-seed7"] == ["done", "12", "of", "12", *scores]
    assert rows["1x2-seed3"][:4] == ["stopped", "5", "of", "12"]  # its checkpoint
    assert rows["1x2"][:3] == ["2", "of", "3"]


class Bucket(MemoryFileSystem):
    protocol, store, pseudo_dirs = "gs", {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("gs://").rstrip("/")


def test_a_bucket_reads_as_a_folder_does(out, monkeypatch):
    bucket = Bucket()
    for file in out.rglob("*"):
        if file.is_file():
            bucket.pipe_file(f"b/study/{file.relative_to(out)}", file.read_bytes())
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
    monkeypatch.setattr("etils.epath.backend._FileSystemSpecBackend.fs", lambda *_: bucket)
    assert statuses("gs://b/study") == statuses(out)
    there = Results(StudyFolder(epath.Path("gs://b/study")))
    pd.testing.assert_frame_equal(there.curves, wideattn.load_results(out).curves)


def test_a_study_stopped_early_compares_as_one_of_fewer_seeds_would(out):
    folder = StudyFolder(epath.Path(out))
    publish.report(folder)
    early = pd.read_csv(out / "comparison.csv")
    assert "Not finished: 1x2-seed3" in (out / "report.md").read_text()
    folder.claim(tiny({"seeds": [7, 1]}))
    publish.report(folder)
    paired = ["difference", "low", "high", "seeds"]
    pd.testing.assert_frame_equal(early[paired], pd.read_csv(out / "comparison.csv")[paired])
    assert early.seeds.tolist() == [2] and early.low.notna().all()


def test_results_and_shards_keep_the_order_shape_by_shape(out):
    shard = wideattn.compare(tiny(STUDY), out, shard=(0, 2))
    assert shard.run.tolist() == ["2x1-seed7", "2x1-seed3", "1x2-seed1"]
    publish.report(StudyFolder(epath.Path(out)))
    names = ["2x1-seed7", "2x1-seed1", "2x1-seed3", "1x2-seed7", "1x2-seed1"]
    assert pd.read_csv(out / "results.csv").run.tolist() == names


def test_a_rate_that_is_a_seed_ahead_does_not_win_by_that(tmp_path):
    def accuracies(run):
        if run.seed == 1:  # a lucky seed, which the better rate has not had yet
            return 1.0, 0.7
        return (0.8 if run.study.train.learning_rate == 0.2 else 0.7), 0.7

    folder = made_up(tmp_path, tiny({"sweep.train.learning_rate": [0.1, 0.2]}), accuracies)
    for run in tmp_path.glob("runs/*=0.2-seed1"):
        shutil.rmtree(run)
    publish.report(folder)
    assert pd.read_csv(tmp_path / "comparison.csv")["train.learning_rate"].tolist() == [0.2]


def test_a_rate_at_which_a_seed_failed_does_not_win_by_its_survivor(tmp_path):
    study = tiny({"sweep.train.learning_rate": [0.1, 0.2]})
    folder = made_up(tmp_path, study, lambda run: (0.5 + run.study.train.learning_rate, 0.7))
    failed = folder.run(expand(study)[-1])
    failed.finish(failed.result() | {"status": "failed", "reason": "diverged at step 3"})
    publish.report(folder)
    assert pd.read_csv(tmp_path / "comparison.csv")["train.learning_rate"].tolist() == [0.1]
    *_, reasons, tally, _ = describe(folder)
    assert reasons.items == [f"{failed.name}: diverged at step 3"]
    assert "7 done, 0 running, 0 stopped, 1 failed, 0 left" in tally.text


@pytest.fixture
def ended_process():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        pass
    return process.pid


def test_a_run_is_running_while_its_process_lives_and_writes(out, ended_process):
    def state(**changes):
        now = progress.begun(12).model_copy(update=changes)
        (out / "runs/1x2-seed3/progress.json").write_text(now.model_dump_json())
        return statuses(out)["1x2-seed3"].state

    assert state() == "running"
    assert state(pid=ended_process) == "stopped"
    assert state(pid=ended_process, machine="another") == "running"
    assert state(machine="another", written=time.time() - 600) == "stopped"


@pytest.mark.parametrize("content", [b"", b'{"step": "x"}', b"\xff"])
def test_damaged_progress_is_ignored(out, content):
    (out / "runs/1x2-seed3/progress.json").write_bytes(content)
    assert statuses(out)["1x2-seed3"].state == "stopped"


def test_progress_that_cannot_be_written_costs_one_warning(out, tmp_path, monkeypatch, capsys):
    def failing(*_):
        raise WriteFailed("Cannot write progress.json: no room.")

    monkeypatch.setattr(progress, "write", failing)
    wideattn.compare(tiny(ONE_RUN | {"seeds": [7]}), tmp_path / "new")
    assert capsys.readouterr().err.count("no room") == 1
    assert outcome(tmp_path / "new/runs/1x2-seed7") == outcome(out / "runs/1x2-seed7")


def test_the_time_left_follows_a_run_that_patience_has_ended():
    done, running, waiting = expand(tiny({"shapes": ["1x2"], "seeds": [0, 1, 2]}))
    pace = {"machine": "here", "pid": 1, "steps": 100}
    early = progress.Progress(written=1, ended=True, step_seconds=0.1, **pace)
    raw = progress.Progress(written=2, step_seconds=1.0, **pace)
    statuses = [
        status.RunStatus(done, "done", progress=early),
        status.RunStatus(running, "running", 5, progress=raw),
        status.RunStatus(waiting, "left"),
    ]
    assert status.seconds_left(statuses)[2] == pytest.approx(10)
