"""What is on disk is right, or a message says which file is not."""

import errno
import os
import resource
import shutil
import struct
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import jax
import numpy as np
import pytest
from etils import epath
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

import wideattn
from tests.studies import ONE_RUN, TINY, cli, programs_for, sets, tiny
from wideattn.cli import keep_compiled_programs
from wideattn.config.sweep import expand
from wideattn.inference import diagnostics
from wideattn.report import publish
from wideattn.store import storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system import commit
from wideattn.system.errors import UserError
from wideattn.training import loop

RUN = "runs/1x2-seed0"


def steps_in_events(run):
    (file,) = run.glob("events.out.tfevents.*")
    content, steps = file.read_bytes(), []
    while content:  # a length and its checksum, then an event and its checksum
        (size,) = struct.unpack_from("Q", content)
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        if any(value.tag == "loss" for value in event.summary.value):
            steps.append(event.step)
    return steps


def test_a_failed_flush_of_tensorboard_costs_only_a_warning(tmp_path, monkeypatch, capsys):
    failures, flush = [OSError("the bucket is busy")], RecordWriter.flush

    def failing_once(self):
        if failures:
            raise failures.pop()
        flush(self)

    monkeypatch.setattr(RecordWriter, "flush", failing_once)
    assert wideattn.compare(tiny(ONE_RUN), tmp_path).status[0] == "done"
    assert capsys.readouterr().err.count("the bucket is busy") == 1
    assert steps_in_events(tmp_path / RUN) == list(range(1, 13))


@pytest.fixture
def checkout(tmp_path):
    """A copy of the package, to edit."""
    return shutil.copytree(Path(wideattn.__file__).parent, tmp_path / "edited" / "wideattn")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.slow
def test_a_seed_added_under_another_optimiser_is_not_pooled_in_silence(out, checkout):
    edit(checkout / "training/optimisers.py", "optax.adamw(", "optax.nadamw(")
    (checkout / commit.FILE).write_text("another")  # as in a wheel
    done = cli("compare", TINY, "--out", out, *sets("shapes=[1x2]"), cwd=checkout.parent)
    assert "not final: it pools runs that differ in wideattn" in done.stdout
    assert f"1x2-seed0 with {metadata.version('wideattn')}" in done.stdout


def test_an_interrupted_rerun_leaves_no_report(out, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        wideattn.compare(tiny(ONE_RUN), out, rerun=["*"])
    left = [file for file in out.rglob("[!.]*.*") if not {"runs", "baselines"} & set(file.parts)]
    assert [file.name for file in left] == ["study.toml"]


@pytest.mark.parametrize("name", ["study.toml", f"{RUN}/predictions.csv", "baselines/*.csv"])
@pytest.mark.parametrize("cut", ["lines", "bytes"])
def test_a_truncated_file_is_named(out, name, cut):
    (file,) = out.glob(name)
    lines = file.read_text().splitlines(keepends=True)
    file.write_text("".join(lines[:40]) if cut == "lines" else "".join(lines)[:-2])
    with pytest.raises(UserError, match=f"{file.name} is (missing or )?damaged"):
        publish.report(StudyFolder(epath.Path(out)))


def test_a_study_file_that_was_deleted_is_written_again_and_its_runs_are_checked(out):
    (out / "study.toml").unlink()
    with pytest.raises(UserError, match="is another run"):
        wideattn.compare(tiny(ONE_RUN | {"train.steps": 13}), out)
    assert wideattn.compare(tiny(ONE_RUN), out).status[0] == "done"


def test_a_read_only_folder_is_named(out, monkeypatch):
    real = os.open  # permissions would not hold root back

    def read_only(path, flags, *more, **options):
        if str(path).startswith(str(out)) and flags & (os.O_RDWR | os.O_WRONLY):
            raise OSError(errno.EROFS, "Read-only file system")
        return real(path, flags, *more, **options)

    monkeypatch.setattr(os, "open", read_only)
    with pytest.raises(UserError, match=f"Cannot write {out}.*Read-only"):
        wideattn.compare(tiny(ONE_RUN), out)


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path):
    file, limits = epath.Path(tmp_path / "a.txt"), resource.getrlimit(resource.RLIMIT_FSIZE)
    storage.write(file, "old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write .*a\.txt"):
            storage.write(file, bytes(2 * 10**7))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]


@pytest.mark.slow
def test_a_disk_that_fills_during_a_checkpoint_is_named_and_the_run_goes_on_later(tmp_path):
    arguments = ["compare", TINY, "--out", tmp_path]
    arguments += sets("shapes=[1x2]", "seeds=[0]", "model.mlp_dim=4096")
    limited = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000));"
        "from wideattn.cli import main; main()"
    )
    line = [sys.executable, "-c", limited, *map(str, arguments)]
    without_cache = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = subprocess.run(line, capture_output=True, text=True, env=without_cache)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert f"Cannot write {tmp_path / RUN / 'checkpoints'}" in done.stderr
    study = tiny(ONE_RUN | {"model.mlp_dim": 4096})
    assert wideattn.compare(study, tmp_path).status[0] == "done"


def test_the_correlation_of_a_long_input_is_that_of_its_start():
    programs = programs_for(expand(tiny(ONE_RUN | {"data.length": 4096}))[0])
    weights = programs.training.initial(np.int32(0)).weights
    tokens = np.random.default_rng(0).integers(1, 16, (4, 4096), np.uint16)
    measure = programs.token_correlation
    assert measure(weights, tokens) == measure(weights, tokens[:, :1024])


def test_a_diagnostic_that_fails_costs_no_result(tmp_path, monkeypatch):
    def exhausted(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")

    monkeypatch.setattr(diagnostics, "correlation", exhausted)
    assert wideattn.compare(tiny(ONE_RUN), tmp_path).status[0] == "done"
    assert "How alike" not in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(("flags", "kept"), [([], True), (["--hosts", "auto"], False)])
def test_several_hosts_get_no_compilation_cache_of_their_own(monkeypatch, flags, kept):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "argv", ["wideattn", "compare", "demo", *flags])
    keep_compiled_programs()
    assert ("JAX_COMPILATION_CACHE_DIR" in os.environ) == kept
