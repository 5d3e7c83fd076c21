"""The TPU launcher from start to finish, against the stand-in gcloud."""

import contextlib
import re
import shlex
import signal

import psutil
import pytest

from tests.launch.world import AWKWARD, TINY, wait_until
from wideattn import load_study
from wideattn.config.keys import to_toml

slow = pytest.mark.slow
HEARTBEAT_1 = "hosts/*/1/wideattn-heartbeat"


def run(*extra, kind="v5litepod-8", name="trial"):
    where = ["--type", kind, "--zone", "z", "--project", "p", "--out", "gs://b/out"]
    return ["tpu", "run", name, TINY, *where, "--max-hours", "1", "--poll-seconds", "0.2", *extra]


def start_and_hold(world, *extra, hosts=1):
    world.hold()
    process = world.start(*run(*extra, kind="v4-16" if hosts == 2 else "v5litepod-8"))
    wait_until(lambda: len(world.events("began")) == hosts)
    wait_until(lambda: any(world.root.glob("state/tpu/trial/attempt-*/started")))
    return process


@pytest.mark.slow
def test_a_preempted_mesh_resumes_on_a_new_slice_and_leaves_nothing_running(world):
    out = f"gs://b/{AWKWARD}"
    world.environment["PROCESS_0"] = "1"
    process = start_and_hold(world, "--spot", "--out", out, "--set", "train.steps=7", hosts=2)
    wait_until(lambda: any(world.root.glob("bucket/b/*/_launch/*/logs/host-1-*")))
    world.cloud.preempt(*world.cloud.slices())
    world.release()
    done = world.finish(process)

    assert done.returncode == 0, done.stderr
    assert not world.cloud.slices()
    assert ["--spot" in call for call in world.calls("create")] == [True, True]
    assert sorted(one["worker"] for one in world.events("ended")) == ["0", "1"]
    for one in world.events("began"):
        assert one["study"] == to_toml(load_study(TINY, {"train.steps": 7}))
        assert one["arguments"] == [
            *("compare", "studies/tiny.toml", f"--out={out}/tiny"),
            *("--set", "mesh.platform=tpu", "--hosts", "auto"),
        ]

    log = world.launch("tpu", "logs", "trial", "--host", "1").stdout
    assert re.search("attempt 1.*attempt 2.*resuming", log, re.DOTALL)
    assert world.launch("tpu", "logs", "trial").stdout.endswith("what only process 0 prints\n")
    assert re.search("GONE.*tiny: done", world.launch("tpu", "status", "trial").stdout, re.DOTALL)
    assert world.launch("tpu", "fetch", "trial", "--no-checkpoints").returncode == 0
    assert [file.name for file in world.root.glob("results/tiny/**/*")] == ["report.md"]


@pytest.mark.slow
def test_independent_hosts_work_through_a_queue_and_delete_the_slice_unwatched(world):
    (world.root / "old-hosts").touch()
    world.exits(1, 137)  # one crash, after which the step is tried again
    done = world.launch(*run("demo", "--independent", "--detach", kind="v4-16"))
    assert done.returncode == 0 and "running and billed" in done.stderr
    assert "CANNOT DELETE" not in done.stderr
    wait_until(lambda: not world.cloud.slices())

    assert world.calls("delete", by="host") and not world.calls("delete")
    ends = world.events("ended")
    for host, expected in {"0": ["0/2", "0/2", None, "0/2", None], "1": ["1/2"] * 3}.items():
        commands = [one["arguments"] for one in ends if one["worker"] == host]
        assert [c[-1] if "--shard" in c else None for c in commands] == expected
    reports = [i for i, one in enumerate(ends) if "--shard" not in one["arguments"]]
    assert reports == [4, 7]  # each after all of its study's shards
    assert all(one["environment"]["TPU_PROCESS_BOUNDS"] == "1,1,1" for one in ends)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=slow)])
def test_a_signal_saves_and_deletes(world, number):
    process = start_and_hold(world)
    process.send_signal(number)
    assert world.finish(process).returncode == 128 + number
    assert len(world.events("saved")) == 1
    assert not world.cloud.slices()


@pytest.mark.slow
def test_a_failed_install_and_a_failed_delete_are_both_told(world):
    world.program("uv", "echo no space left >&2; exit 1")
    world.fail("delete", 99)
    done = world.launch(*run("--poll-seconds", "0.05"))
    assert done.returncode == 1
    assert "no space left" in done.stderr and "MAY STILL BE RUNNING AND BILLED" in done.stderr
    assert shlex.split(done.stderr.splitlines()[-1]) == world.calls("delete")[0]


def test_a_name_in_use_is_refused_and_its_slice_left_alone(world):
    world.cloud.put("trial-abc123", "ACTIVE")
    done = world.launch(*run())
    assert done.returncode == 2 and "already exists" in done.stderr
    assert world.calls() == world.calls("list")


@slow
def test_the_dry_run_prints_what_a_run_does(world):
    def unnamed(command):
        return re.sub("trial-[0-9a-f]{6}", "trial", shlex.join(command))

    arguments = run("--out", f"gs://b/{AWKWARD}", "--create=--reserved", kind="v4-16")
    lines = world.launch(*arguments, "--dry-run").stdout.splitlines()
    assert not world.calls() and not (world.root / "state").exists()
    assert world.launch(*arguments).returncode == 0
    ran = [[".venv/bin/python", "-m", "wideattn", *e["arguments"]] for e in world.events("began")]
    printed = {unnamed(shlex.split(line)) for line in lines if not line.startswith("#")}
    assert printed == {unnamed(command) for command in world.calls() + ran}


@slow
def test_a_failed_install_deletes_the_slice(world):
    world.program("uv", "exit 1")
    assert world.launch(*run()).returncode == 1
    assert world.calls("create") and not world.cloud.slices()


@slow
def test_passing_faults_are_ridden_out(world):
    for word in ("scp", "ssh", "cp", "cat", "quota", "answer-to-create", "user-delete"):
        world.fail(word, 1)
    process = start_and_hold(world)
    world.fail("user-list", 7)
    looks = len(world.calls("list"))
    wait_until(lambda: len(world.calls("list")) > looks + 7)
    world.release()
    done = world.finish(process)
    assert done.returncode == 0, done.stderr
    assert "is unknown" in done.stderr and not world.cloud.slices()


@slow
def test_requests_that_keep_failing_are_given_up(world):
    world.fail("quota", 99)
    done = world.launch(*run())
    assert done.returncode == 1 and "quota" in done.stderr
    assert len(world.calls("create")) == 5 and not world.cloud.slices()


@slow
@pytest.mark.parametrize(("statuses", "tries"), [([1], 1), ([134] * 3, 3)])
def test_a_failed_study_does_not_hold_up_the_next(world, statuses, tries):
    world.exits(0, *statuses)
    assert world.launch(*run("demo")).returncode == 1
    studies = [one["arguments"][1] for one in world.events("ended")]
    assert studies == ["studies/tiny.toml"] * tries + ["studies/demo.toml"]
    assert not world.cloud.slices()


@slow
def test_a_closed_terminal_ends_nothing(world):
    process = start_and_hold(world)
    process.stderr.close()
    process.send_signal(signal.SIGHUP)
    world.cloud.preempt(*world.cloud.slices())
    world.release()
    assert process.wait(60) == 0
    assert len(world.calls("create")) == 2 and not world.cloud.slices()


@slow
def test_watch_takes_up_a_launch_whose_supervisor_died(world):
    process = start_and_hold(world)
    assert "Another process" in world.launch("tpu", "watch", "trial").stderr
    process.kill()
    world.cloud.preempt(*world.cloud.slices())
    world.release()
    assert world.launch("tpu", "watch", "trial").returncode == 0
    assert len(world.events("ended")) == 1 and not world.cloud.slices()


@slow
def test_delete_saves_and_the_supervisor_does_not_ask_again(world):
    process = start_and_hold(world)
    assert world.launch("tpu", "delete", "trial").returncode == 0
    assert world.finish(process).returncode == 1
    assert len(world.events("saved")) == len(world.calls("create")) == 1
    assert not world.cloud.slices()


@slow
@pytest.mark.parametrize("watched", [True, False])
def test_the_deadline_saves_and_deletes(world, watched):
    process = start_and_hold(world, "--max-hours", str(12 / 3600), "--poll-seconds", "0.5")
    if watched:
        assert "--max-hours passed" in world.finish(process).stderr
    else:
        process.kill()
    wait_until(lambda: not world.cloud.slices())
    assert len(world.events("saved")) == 1


@slow
@pytest.mark.parametrize("old_hosts", [False, True])
def test_a_slice_that_arrives_after_the_supervisor_died_deletes_itself(world, old_hosts):
    if old_hosts:
        (world.root / "old-hosts").touch()
    process = world.start(*run("--idle-minutes", "0.02", "--poll-seconds", "2"))
    wait_until(world.cloud.slices)
    process.kill()
    world.launch("tpu", "status", "trial")  # the stand-in's time passes when someone looks
    wait_until(lambda: not world.cloud.slices())
    assert world.calls("delete", by="host") and not world.events("began")


@slow
def test_a_working_host_is_not_idle(world):
    process = start_and_hold(world, "--idle-minutes", "0.15")
    heartbeat = next(world.root.glob("hosts/*/0/wideattn-heartbeat"))
    first = heartbeat.stat().st_mtime
    wait_until(lambda: heartbeat.stat().st_mtime > first + 10)
    world.release()
    assert world.finish(process).returncode == 0


@slow
@pytest.mark.parametrize("mesh", [False, True])
def test_a_host_that_waits_for_a_working_one_is_not_idle(world, mesh):
    if mesh:  # host 1 waits inside wideattn
        world.environment["WAITING_WORKER"] = "1"
    hold = world.root / ("hold" if mesh else "hold-0")
    hold.touch()
    extra = [] if mesh else ["--independent"]
    process = world.start(*run("--idle-minutes", "0.2", *extra, kind="v4-16"))
    wait_until(lambda: len(world.events("began")) == 2 and any(world.root.glob(HEARTBEAT_1)))
    heartbeat = next(world.root.glob(HEARTBEAT_1))
    first = heartbeat.stat().st_mtime
    wait_until(lambda: heartbeat.stat().st_mtime > first + 18)
    hold.unlink()
    assert world.finish(process).returncode == 0
    assert not world.events("saved")


@slow
def test_a_hung_command_is_killed_and_tried_again(world):
    (world.root / "hang-0").touch()
    assert world.launch(*run("--idle-minutes", "0.2")).returncode == 0
    assert len(world.events("began")) == 2 and not world.cloud.slices()
    assert "No progress for 12 s" in world.launch("tpu", "logs", "trial").stdout


@slow
def test_a_host_that_waits_for_a_dead_one_deletes_the_slice(world):
    process = start_and_hold(world, "--independent", "--idle-minutes", "0.2", hosts=2)
    process.kill()
    [home] = world.root.glob("hosts/*/1")
    for one in psutil.process_iter():  # host 1's worker and guard, known by their environment
        with contextlib.suppress(psutil.Error):
            if one.environ().get("STAND_IN_HOST") == str(home):
                one.kill()
    world.release()
    wait_until(lambda: not world.cloud.slices())
    assert world.calls("delete", by="host")


@slow
def test_a_host_that_cannot_be_reached_is_not_said_to_lack_a_right(world):
    world.fail("ssh", 99)
    done = world.launch(*run("--detach", "--poll-seconds", "0.05"))
    assert done.returncode == 1 and "tpu.admin" not in done.stderr and not world.cloud.slices()


@slow
def test_a_slice_that_cannot_delete_itself_is_never_left_alone(world):
    world.fail("host-delete", 99)  # it may still list slices
    done = world.launch(*run("--detach"))
    assert done.returncode != 0 and "leave out --detach" in done.stderr
    assert not world.cloud.slices() and not world.calls("scp") and not world.events("began")
    done = world.launch(*run(name="watched"))
    assert done.returncode == 0 and not world.cloud.slices()
    assert "CANNOT DELETE ITSELF" in done.stderr
