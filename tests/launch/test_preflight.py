"""What wideattn would refuse is refused before anything is rented, submitted or started."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from launch.__main__ import app
from tests.launch.world import CHECKOUT, TINY
from wideattn import load_study
from wideattn.config.keys import to_toml
from wideattn.system.errors import UserError

CLOUD = ["--zone", "z", "--project", "p", "--out", "gs://b/out", "--max-hours", "1"]


def tpu(study, kind, *extra):
    return ["tpu", "run", "trial", study, "--type", kind, *CLOUD, *extra]


def settings(*pairs):
    return [f"--set={pair}" for pair in pairs]


@pytest.fixture
def launch(world, monkeypatch):
    """In this process, where any outside program only notes that it was called."""
    for name in ("gcloud", "sbatch", "stand-in-python"):
        world.program(name, 'touch "$CLOUD/called"; exit 1')
    for name in ("CLOUD", "PATH", "WIDEATTN_LAUNCH_HOME"):
        monkeypatch.setenv(name, world.environment[name])
    for name in ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(world.root)

    def invoke(*arguments):
        if arguments[0] == "local":
            arguments = (*arguments, "--python", world.python)
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return invoke


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (tpu("imdb-byte", "v5e-64"), "imdb-byte: .* does not divide the mesh"),
        (tpu("imdb-byte", "v5e-16", "--independent", *settings("mesh.fsdp=8")), "on 4 device"),
        (tpu("imdb-byte", "v4-8", *settings("mesh.data=8")), "on 4 device"),
        (tpu("imdb-byte", "v5e-16", *settings("mesh.data=8")), "takes all 16"),
        (tpu(TINY, "v5e-8", *settings("sweep.train.batch=[8, 12]")), "train.batch, 12"),
        (tpu(TINY, "v5e-8", *settings("model.kernel=cudnn")), "does not run on a TPU"),
        (tpu(TINY, "v5e-8", *settings("model.attention=wideattn.no:Such")), "Cannot load"),
        (tpu(TINY, "v5e-8", *settings("data.length=2")), "data.length from"),
        (tpu("imdb-byte", "v5e-8", *settings("profile.device=gpu")), "profile.device"),
        *[(tpu(task, "v5e-8"), "data.path") for task in ("text", "lm", "matching", "pathfinder")],
        (["slurm", TINY, "--nodes", "2", "--gpus", "8"], "does not divide the mesh"),
        (["slurm", TINY, "--gpus", "4", *settings("mesh.data=2")], "takes all 4"),
        (["slurm", TINY, "--gpus", "0", *settings("mesh.data=2")], "on 1 device"),
        (["slurm", TINY, "--gpus", "0", *settings("model.kernel=cudnn")], "on a CPU"),
        (["slurm", "imdb-byte", "--gpus", "0", *settings("profile.device=gpu")], "profile.device"),
        (["slurm", TINY, "text"], "text: .* needs your data"),
        (["slurm", TINY, "--out", "s3://b"], "neither"),
        (["slurm", "text", *settings("data.path=s3://b/x.csv")], "neither"),
        (["local", TINY, "--gpus", "0,1,2"], "does not divide the mesh"),
        (["local", TINY, "--gpus", "0,1", "--independent", *settings("mesh.data=2")], "on 1 dev"),
        (["local", TINY, "--gpus", "0", *settings("model.kernel=splash")], "on a GPU"),
        (["local", "text", "--gpus", "0", *settings("data.path=absent.csv")], "does not exist"),
    ],
)
def test_it_is_refused_before_any_program_runs(world, launch, arguments, message):
    with pytest.raises(UserError, match=message):
        launch(*arguments)
    assert not any((world.root / name).exists() for name in ("called", "state", "results"))


@pytest.mark.parametrize(
    "arguments",
    [
        tpu("imdb-byte", "v5e-64", "--independent"),
        tpu("imdb-byte", "v5e-16", *settings("profile.device=cpu")),
        tpu("imdb-byte", "v5e-8", "--independent", *settings("mesh.data=8")),  # one host
        tpu("imdb-byte", "v5e-8", *settings("mesh.data=2")),
        tpu("text", "v5e-8", *settings("data.path=gs://b/reviews.csv")),
        tpu(TINY, "v5e-8", *settings("profile.device=gpu")),  # which profiles nothing
        ["slurm", "imdb-byte", "--nodes", "2", "--gpus", "8"],
        ["slurm", "text", *settings("data.path=only/on/the/nodes.csv")],
        ["slurm", TINY, "--sbatch=--nodes=2", *settings("mesh.data=2")],
        ["slurm", TINY, "--python", "other", *settings("model.attention=only_there:Mine")],
        ["local", TINY, "--gpus", "0,1,2", *settings("mesh.data=2")],
    ],
)
def test_what_can_run_is_let_through(launch, arguments):
    assert launch(*arguments, "--dry-run").exit_code == 0


def test_a_kernel_for_other_machines_is_not_tried_here(launch):
    done = launch("slurm", TINY, "--set=model.head_dim=72", "--dry-run")  # one that cuDNN takes
    assert (done.exit_code, "warning" in done.output) == (0, False), done.output


def test_simulated_devices_count(launch, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    assert launch("slurm", TINY, "--gpus=0", "--set=mesh.data=2", "--dry-run").exit_code == 0


def test_a_folder_that_holds_another_study_is_refused(world, launch):
    (world.root / "results/tiny/runs/one").mkdir(parents=True)
    (world.root / "results/tiny/runs/one/run.json").touch()
    (world.root / "results/tiny/study.toml").write_text(to_toml(load_study(TINY)))
    assert launch("slurm", TINY, "--dry-run").exit_code == 0
    with pytest.raises(UserError, match="holds another study"):
        launch("slurm", TINY, "--set=train.steps=7")


@pytest.mark.slow
def test_checking_every_preset_touches_no_device():
    script = """
from pathlib import Path
from jax._src import xla_bridge
from launch import preflight, studies

OWN_DATA = ("text", "classify", "finetune", "lm", "corpus", "ladder", "matching", "pathfinder")
OWN_DATA += ("distil", "reshape")
for preset in Path("wideattn/presets").glob("*.toml"):
    needs_data = preset.stem.removesuffix("-small") in OWN_DATA
    queue = studies.load([preset.stem], ["data.path=gs://b/x"] if needs_data else [])
    preflight.check(queue, preflight.Machines("tpu", 4), "gs://b/out")
assert not xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=True)
