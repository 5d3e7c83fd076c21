"""Whole commands on a machine with two stand-in GPUs, which record who starts them."""

import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from tests.studies import TINY, command, sets

pytestmark = pytest.mark.slow
PROFILED = sets("shapes=1x2", "model.pool=mean", "profile.enabled=true", "profile.peak_memory=true")


@pytest.fixture
def on_gpus(tmp_path):
    """Runs a command. Gives the GPUs that each child started, and fails if the parent did."""

    def run(*arguments, platforms=""):
        paths = Path(__file__).with_name("stand_in_gpus"), Path(__file__).parents[2]
        (log := tmp_path / "log").write_text("")
        environment = os.environ | {"GPU_LOG": str(log), "CUDA_VISIBLE_DEVICES": "5,7"}
        environment |= {"JAX_PLATFORMS": platforms, "PYTHONPATH": os.pathsep.join(map(str, paths))}
        with subprocess.Popen(command(*arguments), env=environment, stderr=-1, text=True) as parent:
            printed = parent.communicate(timeout=600)[1]
        assert parent.returncode == 0 and "warning: no memory" not in printed, printed
        starts = dict(line.split() for line in log.read_text().splitlines())
        assert str(parent.pid) not in starts
        return list(starts.values())

    return run


def test_under_jobs_only_children_start_a_gpu_and_each_run_has_one(on_gpus, tmp_path):
    out, mesh = tmp_path / "out", sets("mesh.data=1", "mesh.fsdp=-1")
    starts = on_gpus("compare", TINY, "--out", out, "--jobs", 2, *PROFILED, *mesh, platforms="cuda")
    assert sorted(starts[1:3]) == ["5", "7"]  # after the child that only looks
    profile = pd.read_csv(out / "profile.csv")
    assert profile.peak_mb.notna().all() and set(profile.devices) == {1}
    # The batch of inference and the training step, together and then each for its peak.
    assert starts[3:] == ["5"] * 3
    assert (out / "report.html").exists()


def test_by_default_the_peaks_are_measured_too(on_gpus, tmp_path):
    starts = on_gpus("compare", TINY, "--out", tmp_path / "out", *PROFILED, *sets("seeds=0"))
    profile = pd.read_csv(tmp_path / "out/profile.csv")
    assert set(starts) == {"5,7"} and profile.peak_mb.notna().all()
    assert list(profile.devices) == [1, 2, 2]


def test_a_plan_for_a_target_leaves_the_gpus_alone(on_gpus):
    assert on_gpus("plan", "corpus-small", "--target", "v5e-8", platforms="cuda") == []
