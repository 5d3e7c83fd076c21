import shlex
import signal

from tests.launch.world import AWKWARD, TINY, wait_until


def test_each_gpu_takes_a_shard_and_then_one_reports(world):
    world.exits(5, 1)
    options = ["--gpus", "3,5", "--independent", "--out", AWKWARD, "--python", world.python]
    assert world.launch("local", TINY, *options).returncode == 1

    *shards, report = world.events("ended")
    gpus = {one["arguments"][-1]: one["environment"]["CUDA_VISIBLE_DEVICES"] for one in shards}
    assert gpus == {"0/2": "3", "1/2": "5"}
    assert report["arguments"][2:] == [f"--out={AWKWARD}/tiny", "--set", "mesh.platform=gpu"]


def test_a_signal_lets_every_worker_save_and_starts_no_more(world):
    world.hold()
    process = world.start("local", TINY, "--gpus", "0,1", "--independent", "--python", world.python)
    wait_until(lambda: len(world.events("began")) == 2)
    process.send_signal(signal.SIGTERM)
    assert world.finish(process).returncode == 143
    assert len(world.events("saved")) == len(world.events("began")) == 2


def test_the_dry_run_shows_one_mesh_over_the_gpus_found(world):
    world.environment.pop("CUDA_VISIBLE_DEVICES", None)
    world.program("nvidia-smi", "echo 0; echo 1")
    [line] = world.launch("local", TINY, "--out", AWKWARD, "--dry-run").stdout.splitlines()
    assert {"CUDA_VISIBLE_DEVICES=0,1", f"--out={AWKWARD}/tiny"} <= set(shlex.split(line))
    assert not (world.root / AWKWARD).exists()
