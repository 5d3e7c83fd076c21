from dataclasses import replace

import pytest

from tests.studies import tiny
from wideattn.config.sweep import expand, model_key
from wideattn.report.status import duration
from wideattn.results.status import RunStatus
from wideattn.results.time_left import TimeLeft
from wideattn.store.progress import Progress, Workload

RUNS = {run.name: run for run in expand(tiny())}
DEEP, WIDE = model_key(RUNS["2x1-seed0"]), model_key(RUNS["1x2-seed0"])
WORKLOADS = {DEEP: Workload(100, 60_000), WIDE: Workload(100, 1_000)}


def at(name, state, step=0, machine="here", written=0, **timings):
    progress = Progress(machine=machine, pid=1, written=written, workloads=WORKLOADS, **timings)
    run = RUNS[name]
    return RunStatus(run, model_key(run), state, step, progress=progress if timings else None)


def seconds_left(*begun):
    statuses = {name: at(name, "left") for name in RUNS} | {one.run.name: one for one in begun}
    return TimeLeft(list(statuses.values())).of_study()


def test_nothing_is_said_before_a_step_is_timed():
    assert seconds_left() is None
    assert seconds_left(at("2x1-seed0", "running", 1, startup_seconds=9)) is None


def test_a_model_that_has_not_run_is_scaled_by_flops_and_has_yet_to_compile():
    deep = at("2x1-seed0", "running", 25, step_seconds=6, startup_seconds=9)
    assert seconds_left(deep) == pytest.approx(450 + 600 + 2 * 10 + 9)


def test_each_model_keeps_its_own_time_whatever_its_flops():
    deep = at("2x1-seed0", "done", 100, step_seconds=6, seconds=620)
    wide = at("1x2-seed0", "done", 100, step_seconds=1, seconds=110)
    assert seconds_left(deep, wide) == pytest.approx(620 + 110)
    assert seconds_left(deep, wide, at("2x1-seed1", "stopped", 50)) == pytest.approx(310 + 110)


def test_runs_side_by_side_share_the_work_but_none_ends_before_its_own_time():
    def both(deep_step):
        deep = at("2x1-seed0", "running", deep_step, step_seconds=2)
        return deep, at("1x2-seed0", "running", 50, step_seconds=1)

    assert seconds_left(*both(50)) == pytest.approx((100 + 50 + 200 + 100) / 2)
    assert seconds_left(*both(100)) == pytest.approx(200)


def test_timings_from_an_earlier_machine_give_way():
    statuses = [
        at("2x1-seed0", "done", 100, machine="laptop", step_seconds=60, seconds=6000),
        at("2x1-seed1", "stopped", 50, written=1, step_seconds=1),
    ]
    assert TimeLeft(statuses).of_study() == pytest.approx(50)


@pytest.mark.parametrize(
    ("seconds", "words"), [(0.2, "1 s"), (89, "89 s"), (600, "10 min"), (7195, "2 h 0 min")]
)
def test_durations(seconds, words):
    assert duration(seconds) == words


def test_the_steps_that_a_run_takes_over_from_a_shorter_one_take_no_time():
    deep = at("2x1-seed0", "done", 100, step_seconds=6, seconds=600)
    wide = [at(f"1x2-seed{seed}", "done", 100, step_seconds=1, seconds=100) for seed in (0, 1)]
    branch = replace(at("2x1-seed1", "left"), shared_steps=80)
    assert seconds_left(deep, *wide, branch) == pytest.approx(120)
