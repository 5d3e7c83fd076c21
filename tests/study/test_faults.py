"""A fault of the machine is named, and hides nothing else."""

import logging
import os
import resource
import subprocess
import sys

import pytest

from tests.report.folders import made_up
from tests.studies import TINY, cli, sets, tiny
from wideattn.config.sweep import expand
from wideattn.profiling import memory
from wideattn.results import status
from wideattn.training.checkpoints import Checkpoints


def test_an_empty_result_hides_no_other_run(tmp_path):
    folder = made_up(tmp_path, tiny(), lambda run: (0.8, 0.8))
    (tmp_path / "runs/2x1-seed0/result.json").write_text("")
    first, *others = status.read(folder, expand(tiny()))
    assert "result.json is missing or damaged" in first.reason
    assert [one.state for one in others] == ["done"] * 3


@pytest.mark.parametrize(
    ("group", "file"),
    [("4:memory:/job/step", "memory/job/memory.limit_in_bytes"), ("0::/job", "job/memory.max")],
)
def test_free_memory_is_within_a_control_groups_limit(tmp_path, monkeypatch, group, file):
    (tmp_path / "own").write_text(f"3:cpu:/\n{group}\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1000\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.free_on_host() < 1000


@pytest.mark.parametrize("names", [["MEM_PER_NODE"], ["MEM_PER_CPU", "CPUS_ON_NODE"]])
def test_free_memory_is_within_a_slurm_jobs_limit(monkeypatch, names):
    for name in names:
        monkeypatch.setenv(f"SLURM_{name}", "2")
    assert memory.free_on_host() < 4 * 2**20


def test_an_error_that_a_library_only_logs_is_still_shown(tmp_path, caplog):
    with Checkpoints(tmp_path):
        logging.getLogger("absl").error("could not delete")
    assert "could not delete" in caplog.text


def test_the_command_shows_such_an_error_too():
    script = (
        "import logging; from wideattn.cli import app, main;"
        "app.command('log')(lambda: logging.getLogger('absl').error('could not delete')); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "log"], capture_output=True, text=True)
    assert "could not delete" in done.stderr


def test_a_truncated_compiled_program_is_replaced(tmp_path):
    script = (
        "from wideattn.cli import keep_compiled_programs as keep; keep();"
        "import jax; jax.jit(lambda x: x + 1)(1)"
    )
    environment = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def compile_once():
        subprocess.run([sys.executable, "-c", script], env=os.environ | environment, check=True)

    compile_once()
    (entry,) = tmp_path.glob("compiled/*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    compile_once()
    assert entry.stat().st_size > 20


@pytest.mark.slow
def test_a_full_disk_under_jobs_gets_one_message(tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    large = sets("model.width=128", "model.mlp_dim=1024", "shapes=[1x2]")
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    done = cli(
        "compare",
        TINY,
        "--out",
        tmp_path,
        "--jobs",
        2,
        *large,
        preexec_fn=small_disk,
        env=environment,
    )
    assert done.returncode == 2
    assert "Cannot write" in done.stderr
    assert "Traceback" not in done.stderr
