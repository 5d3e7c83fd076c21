import shlex
import subprocess

import pytest

from launch.slurm import JOB_SCRIPT
from tests.launch.world import AWKWARD, TINY


def recorder(world, name, then=""):
    """A stand-in program. Returns a function that gives the arguments of its calls."""
    record = world.root / f"{name}-calls"
    record.touch()
    world.program(name, f'{{ printf "%s\\0" "$@"; echo; }} >>"$CLOUD/{record.name}"\n{then}')
    return lambda: [line.split("\0")[:-1] for line in record.read_text().splitlines()]


def test_an_array_is_followed_by_a_job_that_reports(world):
    sbatch = recorder(world, "sbatch", 'echo "41;cluster"')
    done = world.launch("slurm", TINY, "--array", "9", "--out", AWKWARD, "--sbatch=--comment=a b")
    assert done.returncode == 0 and "scancel 41" in done.stderr
    array, report = sbatch()
    assert {"--array=0-3", "--comment=a b", f"--out={AWKWARD}/tiny"} <= set(array)  # 4 runs
    assert "--dependency=afterany:41" in report
    assert "[train]" in (world.root / report[report.index("compare") + 1]).read_text()


def test_jobs_submitted_before_a_refusal_are_named(world):
    recorder(world, "sbatch", '[[ $* == *--array* ]] && echo 41 || { echo "no quota"; exit 1; }')
    done = world.launch("slurm", TINY, "--array", "2")
    assert done.returncode == 1 and "scancel 41" in done.stderr and "no quota" in done.stderr


def test_the_dry_run_asks_for_a_task_a_gpu(world):
    sbatch = recorder(world, "sbatch")
    done = world.launch("slurm", TINY, "--nodes", "2", "--gpus", "8", "--dry-run")
    expected = {"--nodes=2", "--ntasks-per-node=8", "--gres=gpu:8", "mesh.platform=gpu"}
    assert expected <= set(shlex.split(done.stdout))
    assert not sbatch() and not (world.root / "results").exists()


ELEMENT = {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}


@pytest.mark.parametrize(
    ("slurm", "shards", "status", "added", "requeued"),
    [
        ({}, 0, 0, [], []),
        ({}, 0, 1, [], []),
        ({}, 0, 75, [], ["7"]),
        ({"SLURM_NTASKS": "16"}, 0, 143, ["--hosts", "auto"], ["7"]),
        ({"SLURM_RESTART_COUNT": "3"}, 0, 143, [], []),
        (ELEMENT, 4, 143, ["--shard", "2/4"], ["5_2"]),
    ],
)
def test_the_job_script(world, slurm, shards, status, added, requeued):
    srun, scontrol = recorder(world, "srun", f"exit {status}"), recorder(world, "scontrol")
    outside = {k: v for k, v in world.environment.items() if not k.startswith("SLURM_")}
    command = ["bash", JOB_SCRIPT, "3", str(shards), "train", AWKWARD]
    done = subprocess.run(command, env=outside | {"SLURM_JOB_ID": "7"} | slurm)
    assert done.returncode == status
    assert srun()[0][2:] == ["train", AWKWARD, *added]
    assert scontrol() == [["requeue", job] for job in requeued]
