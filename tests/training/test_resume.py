"""Real processes, stopped at chosen moments, must end as an unbroken one does."""

import itertools
import json
import pkgutil
import signal
import subprocess
import sys

import pytest

import wideattn
from tests.studies import ONE_RUN, TINY, cli, outcome, sets, tiny
from wideattn.system.errors import Stopped
from wideattn.trained import evaluate

ARGUMENTS = ["compare", TINY, *sets("shapes=[2x1]", "seeds=[0]")]
RUN = "runs/2x1-seed0"

# Runs the command, and signals itself just before the given call of a method.
SIGNALLED = """
import os, pkgutil, signal, sys, time
from wideattn.cli import main
owner, method, call, number = sys.argv[1:5]
del sys.argv[1:5]
owner, calls = pkgutil.resolve_name(owner), []
original = getattr(owner, method)
def signalling(*args, **kwargs):
    calls.append(None)
    if len(calls) == int(call):
        os.kill(os.getpid(), int(number))
        if "--hosts" in sys.argv and int(number) == signal.SIGTERM:
            time.sleep(3)  # JAX looks for it once a second, in which a tiny study can finish
    return original(*args, **kwargs)
setattr(owner, method, signalling)
main()
"""


def signalled(out, *when):
    line = [sys.executable, "-c", SIGNALLED, *map(str, [*when, *ARGUMENTS, "--out", out])]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert cli(*ARGUMENTS, "--out", out).returncode == 0
    return outcome(out / RUN)


@pytest.mark.slow
def test_sigkill_in_the_middle_of_a_save_and_before_the_result(tmp_path, unbroken):
    # The second checkpoint's arrays are written, and it is not yet committed.
    finalise = ("orbax.checkpoint:CompositeCheckpointHandler", "finalize", 2)
    assert signalled(tmp_path, *finalise, int(signal.SIGKILL)).returncode == -signal.SIGKILL
    assert list((tmp_path / RUN).glob("checkpoints/10*tmp*"))

    second = signalled(
        tmp_path, "wideattn.store.run_folder:RunFolder", "finish", 1, int(signal.SIGKILL)
    )
    assert "resuming from step 5" in second.stderr

    assert cli(*ARGUMENTS, "--out", tmp_path).returncode == 0
    assert outcome(tmp_path / RUN) == unbroken
    assert [json.loads(line)["step"] for line in unbroken[0].splitlines()] == list(range(1, 13))


@pytest.mark.slow
def test_sigterm_and_ctrl_c_save_and_stop_even_within_a_validation(tmp_path, unbroken):
    during_validation = ("wideattn.inference.evaluation", "score", 1)
    first = signalled(tmp_path, *during_validation, int(signal.SIGTERM))
    assert (first.returncode, "saved at step 4" in first.stderr) == (143, True)

    during_training = ("wideattn.training.loop:_Loop", "validate_if_due", 4)
    second = signalled(tmp_path, *during_training, int(signal.SIGINT))
    assert (second.returncode, "saved at step 7" in second.stderr) == (130, True)
    assert "Traceback" not in first.stderr + second.stderr

    assert cli(*ARGUMENTS, "--out", tmp_path).returncode == 0
    assert outcome(tmp_path / RUN) == unbroken


PHASES = {
    "baselines": ("wideattn.baselines", "fit_all", 1),
    "before the first step": ("wideattn.training.history:History", "__enter__", 1),
    "a save": ("wideattn.training.checkpoints:Checkpoints", "save", 1),
    "the last validation": ("wideattn.inference.evaluation", "score", 3),
    "the last save": ("wideattn.training.checkpoints:Checkpoints", "save", 3),
    "the test": ("wideattn.inference.evaluation", "score", 4),
    "the predictions": ("wideattn.store.run_folder:RunFolder", "write_predictions", 1),
    "the result": ("wideattn.store.run_folder:RunFolder", "finish", 1),
    "the report": ("wideattn.report.render.formats", "files", 1),
}


@pytest.mark.slow
def test_a_stop_in_every_phase_leaves_the_same_run(tmp_path, unbroken, monkeypatch):
    for phase, (owner, method, call) in PHASES.items():
        out = tmp_path / phase
        with monkeypatch.context() as patch, pytest.raises((Stopped, KeyboardInterrupt)):
            interrupt_at(patch, owner, method, call)
            wideattn.compare(tiny({"shapes": ["2x1"], "seeds": [0]}), out)
        wideattn.compare(tiny({"shapes": ["2x1"], "seeds": [0]}), out)
        assert outcome(out / RUN) == unbroken, phase
        assert_loads_what_was_tested(out / RUN)


def interrupt_at(patch, owner, method, call):
    owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
    original = getattr(owner, method)

    def signalling(*args, **kwargs):
        if next(calls) == call:
            signal.raise_signal(signal.SIGINT)
        return original(*args, **kwargs)

    patch.setattr(owner, method, signalling)


def assert_loads_what_was_tested(folder):
    run = wideattn.load_run(folder)
    assert evaluate.on_split(run, run.study.data, "test")["loss"] == run.result["test_loss"]


def test_weights_that_become_the_best_after_a_stop_are_the_ones_loaded(tmp_path, monkeypatch):
    study = tiny(ONE_RUN | {"train.eval_every": 12})  # so the last validation is the best
    with monkeypatch.context() as patch, pytest.raises((Stopped, KeyboardInterrupt)):
        interrupt_at(patch, "wideattn.inference.evaluation", "score", 1)
        wideattn.compare(study, tmp_path)
    wideattn.compare(study, tmp_path)
    assert_loads_what_was_tested(tmp_path / "runs/1x2-seed0")
