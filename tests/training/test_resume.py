"""Real processes, stopped at chosen moments, must end as an unbroken one does."""

import json
import signal
import subprocess
import sys

import pytest

from tests.studies import TINY, cli, outcome, sets

ARGUMENTS = ["compare", TINY, *sets("shapes=[2x1]", "seeds=[0]")]
RUN = "runs/2x1-seed0"

# Runs the command, and signals itself just before the given call of a method.
SIGNALLED = """
import os, pkgutil, sys
from wideattn.cli import main
owner, method, call, number = sys.argv[1:5]
del sys.argv[1:5]
owner, calls = pkgutil.resolve_name(owner), []
original = getattr(owner, method)
def signalling(*args, **kwargs):
    calls.append(None)
    if len(calls) == int(call):
        os.kill(os.getpid(), int(number))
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


def test_sigkill_in_the_middle_of_a_save_and_before_the_result(tmp_path, unbroken):
    # The second checkpoint's arrays are written, and it is not yet committed.
    finalise = ("orbax.checkpoint:CompositeCheckpointHandler", "finalize", 2)
    assert signalled(tmp_path, *finalise, int(signal.SIGKILL)).returncode == -signal.SIGKILL
    assert list((tmp_path / RUN).glob("checkpoints/10*tmp*"))

    second = signalled(tmp_path, "wideattn.runs:RunFolder", "finish", 1, int(signal.SIGKILL))
    assert "resuming from step 5" in second.stderr

    assert cli(*ARGUMENTS, "--out", tmp_path).returncode == 0
    assert outcome(tmp_path / RUN) == unbroken
    assert [json.loads(line)["step"] for line in unbroken[0].splitlines()] == list(range(1, 13))


@pytest.mark.slow
def test_sigterm_and_ctrl_c_save_and_stop_even_within_a_validation(tmp_path, unbroken):
    during_validation = ("wideattn.training.evaluation", "logits_of", 1)
    first = signalled(tmp_path, *during_validation, int(signal.SIGTERM))
    assert (first.returncode, "saved at step 4" in first.stderr) == (143, True)

    during_training = ("wideattn.training.loop:_Loop", "validate_if_due", 4)
    second = signalled(tmp_path, *during_training, int(signal.SIGINT))
    assert (second.returncode, "saved at step 7" in second.stderr) == (130, True)
    assert "Traceback" not in first.stderr + second.stderr

    assert cli(*ARGUMENTS, "--out", tmp_path).returncode == 0
    assert outcome(tmp_path / RUN) == unbroken
