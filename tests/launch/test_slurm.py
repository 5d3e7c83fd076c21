import shlex
import subprocess
import sys

import pytest

from launch import progress
from launch.slurm import JOB_SCRIPT
from tests.launch.world import AWKWARD, TINY
from wideattn import load_study
from wideattn.config.keys import to_toml
from wideattn.config.sweep import expand


def recorder(world, name, then=""):
    """A stand-in program. Returns a function that gives the arguments of its calls."""
    record = world.root / f"{name}-calls"
    record.touch()
    world.program(name, f'{{ printf "%s\\0" "$@"; echo; }} >>"$CLOUD/{record.name}"\n{then}')
    return lambda: [line.split("\0")[:-1] for line in record.read_text().splitlines()]


@pytest.mark.slow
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
    done = world.launch("slurm", TINY, "--nodes", "2", "--gpus", "4", "--dry-run")
    expected = {"--nodes=2", "--ntasks-per-node=4", "--gres=gpu:4", "mesh.platform=gpu"}
    assert expected <= set(shlex.split(done.stdout))
    assert not sbatch() and not (world.root / "results").exists()


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ([], ["--cpus-per-task=4", "--mem=256G"]),
        (["--sbatch=--mem-per-gpu=9G"], ["--cpus-per-task=4", "--mem-per-gpu=9G"]),
        (["--sbatch=--cpus-per-gpu=2"], ["--mem=256G", "--cpus-per-gpu=2"]),
    ],
)
def test_cores_and_memory_follow_the_gpus_unless_the_user_asks(world, own, expected):
    asked = shlex.split(world.launch("slurm", TINY, "--gpus", "8", "--dry-run", *own).stdout)
    assert [flag for flag in asked if flag.startswith(("--cpus", "--mem"))] == expected


def test_an_element_has_whole_groups_of_runs_and_watches_its_own(world, capsys):
    study = world.root / "ladder.toml"
    budgets = {"train.schedule": "wsd", "sweep": {"train.steps": [10, 20]}}
    study.write_text(to_toml(load_study(TINY, budgets)))
    done = world.launch("slurm", study, "--array", "99", "--dry-run")
    assert "--array=0-3" in done.stdout  # 8 runs, of which two and two share their steps
    for run in expand(load_study(study)):
        if (str(run.shape), run.seed) == ("2x1", 0):
            (folder := world.root / "out/runs" / run.name).mkdir(parents=True)
            (folder / "result.json").write_text("{}")
    progress.main(str(study), str(world.root / "out"), "0", "4")
    assert capsys.readouterr().out == "2 0\n"


ELEMENT = {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}


def run_job(world, command, slurm):
    outside = {k: v for k, v in world.environment.items() if not k.startswith("SLURM_")}
    environment = outside | {"SLURM_JOB_ID": "7"} | slurm
    return subprocess.run(["bash", *command], env=environment, cwd=world.root).returncode


@pytest.mark.parametrize(
    ("slurm", "shards", "status", "after", "added", "requeued"),
    [
        ({}, 0, 0, "9 0", [], []),
        ({}, 0, 1, "9 0", [], []),
        ({}, 0, 1, "9 1", [], ["7"]),  # out of memory
        ({}, 0, 2, "9 1", [], []),
        *[({}, 0, status, "9 1", [], ["7"]) for status in (75, 134, 137)],
        *[({}, 0, status, "5 1", [], []) for status in (1, 75, 134, 137)],
        ({}, 0, 75, "", [], []),  # the folder cannot be read
        ({"SLURM_RESTART_COUNT": "3"}, 0, 137, "9 1", [], []),
        ({"SLURM_NTASKS": "16"}, 0, 143, "5 1", ["--hosts", "auto"], ["7"]),
        ({"SLURM_RESTART_COUNT": "3"}, 0, 143, "9 1", [], []),
        (ELEMENT, 4, 143, "9 1", ["--shard", "2/4"], ["5_2"]),
    ],
)
def test_the_job_script(world, slurm, shards, status, after, added, requeued):
    (world.root / "progress").write_text("5 1\n")
    srun = recorder(world, "srun", f"echo {after} >progress; exit {status}")
    scontrol, python = recorder(world, "scontrol"), world.program("reader", "cat progress")
    command = [JOB_SCRIPT, "3", str(shards), python, "script", "study", "out", "train", AWKWARD]
    assert run_job(world, command, slurm) == status
    assert srun()[0][2:] == ["train", AWKWARD, *added]
    assert scontrol() == [["requeue", job] for job in requeued]


@pytest.mark.slow
def test_a_submitted_job_is_requeued_only_while_its_own_runs_advance(world):
    sbatch, scontrol = recorder(world, "sbatch", "echo 5"), recorder(world, "scontrol")
    world.launch("slurm", TINY, "--array", "4", "--out", AWKWARD, "--python", sys.executable)
    job = sbatch()[0][sbatch()[0].index(str(JOB_SCRIPT)) :]
    runs = [world.root / AWKWARD / "tiny/runs" / run.name for run in expand(load_study(TINY))]
    for status, written, requeues in [
        (137, runs[2] / "checkpoints/5/state", 1),
        (75, runs[1] / "checkpoints/5/state", 1),  # another element's
        (75, runs[2] / "checkpoints/10.orbax-checkpoint-tmp/state", 1),
        (134, runs[2] / "result.json", 2),
    ]:
        folder, file = shlex.quote(str(written.parent)), shlex.quote(str(written))
        world.program("srun", f"mkdir -p {folder}; echo {{}} >{file}; exit {status}")
        assert run_job(world, job, ELEMENT) == status
        assert len(scontrol()) == requeues
