"""Runs that differ in their code or their precision give no final verdict."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wideattn
from tests.report.folders import made_up
from tests.studies import ONE_RUN, cli, tiny
from wideattn.report import publish
from wideattn.results import findings
from wideattn.results.recommendation import recommend
from wideattn.store import provenance
from wideattn.training import spec


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_commit_and_a_change_that_is_not_committed_are_each_another_version(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(wideattn.__file__).parent, tmp_path / "wideattn", ignore=ignored)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}

    def printed(*line):
        return subprocess.check_output(line, cwd=tmp_path, env=environment, text=True).strip()

    def version():
        script = "from wideattn.system.commit import commit; print(commit())"
        return printed(sys.executable, "-c", script)

    git = "git", "-c", "user.name=a", "-c", "user.email=a@example.com"
    printed(*git, "init", "-q"), printed(*git, "add", "."), printed(*git, "commit", "-qm", "First")
    (copy / "config/train.py").touch()
    assert version() == (first := printed(*git, "rev-parse", "--short=12", "HEAD"))
    decay = copy / "config/train.py"
    decay.write_text(decay.read_text().replace("decay_share * self", "decay_share / self"))
    assert version().startswith(f"{first}.changed.")


@pytest.mark.parametrize(
    ("file", "changes", "name"),
    [
        ("run.json", {"code": [{"wideattn": "0.2.0+abc"}]}, "wideattn"),
        ("result.json", {"dtype": "bfloat16"}, "model.dtype"),
    ],
)
def test_a_verdict_over_unlike_runs_says_so_and_is_not_final(tmp_path, file, changes, name):
    folder = made_up(tmp_path, tiny(), lambda run: (0.8, 0.8))
    assert recommend(findings.read(folder)).as_json()["final"]
    changed = tmp_path / "runs/1x2-seed1" / file
    changed.write_text(json.dumps(json.loads(changed.read_text()) | changes))
    publish.report(folder)
    choice = json.loads((tmp_path / "recommendation.json").read_text())
    assert not choice["final"] and "1x2-seed1 with" in choice["pending"][0]
    assert f"pools runs that differ in {name}" in (tmp_path / "report.md").read_text()


def test_runs_of_one_earlier_version_are_final(tmp_path, monkeypatch):
    folder = made_up(tmp_path, tiny(), lambda run: (0.8, 0.8))
    monkeypatch.setattr(provenance, "commit", lambda: "later")
    assert recommend(findings.read(folder)).as_json()["final"]


@pytest.mark.slow
def test_a_study_that_moves_to_other_hardware_keeps_its_precision(tmp_path, monkeypatch):
    def dtypes():
        files = sorted(tmp_path.glob("runs/*/result.json"))
        return [json.loads(file.read_text())["dtype"] for file in files]

    with monkeypatch.context() as on_a_gpu:
        usual = spec._architecture
        on_a_gpu.setattr(spec, "_architecture", lambda *given: usual(*given[:3], "gpu"))
        wideattn.compare(tiny(ONE_RUN), tmp_path)
    done = cli("compare", tmp_path, "--set", "seeds=[0,1]")
    assert done.returncode == 0 and "provisional" not in done.stdout, done.stderr
    assert dtypes() == ["bfloat16", "bfloat16"]
    assert cli("compare", tmp_path, "--rerun", "*").returncode == 0
    assert dtypes() == ["float32", "float32"]
