from dataclasses import replace

import pytest

from tests.studies import tiny
from wideattn.config.sweep import expand
from wideattn.report.status import duration, time_left
from wideattn.results.status import RunStatus
from wideattn.store.progress import Progress

RUNS = {run.name: run for run in expand(tiny())}


def at(name, state, step=0, written=0, step_seconds=None):
    progress = Progress(machine="", pid=1, written=written, steps=10, step_seconds=step_seconds)
    return RunStatus(RUNS[name], state, step, progress=progress if step else None)


def left(*begun):
    statuses = {name: at(name, "left") for name in RUNS} | {one.run.name: one for one in begun}
    return time_left(list(statuses.values()))


def test_nothing_is_said_before_a_step_is_timed():
    assert left() == left(at("2x1-seed0", "running", 1)) == ""


def test_a_model_that_has_not_run_is_not_guessed_at():
    assert left(at("2x1-seed0", "running", 4, step_seconds=2)) == "at least 32 s"


def test_each_model_keeps_its_own_time():
    done = at("2x1-seed0", "done", 10, step_seconds=6), at("1x2-seed0", "done", 10, step_seconds=1)
    assert left(*done) == "about 70 s"
    assert left(*done, at("2x1-seed1", "stopped", 5)) == "about 40 s"
    assert left(*done, replace(at("2x1-seed1", "left"), shared_steps=8)) == "about 22 s"


def test_runs_side_by_side_share_the_work_but_none_ends_before_its_own_time():
    deep = at("2x1-seed0", "running", 5, step_seconds=4)
    assert left(deep, at("1x2-seed0", "running", 5, step_seconds=4)) == "about 60 s"
    assert left(deep, at("1x2-seed0", "running", 5, step_seconds=0.1)) == "about 40 s"


def test_timings_from_an_earlier_machine_give_way():
    laptop = at("2x1-seed0", "done", 10, step_seconds=60)
    assert left(laptop, at("2x1-seed1", "stopped", 5, written=1, step_seconds=1)) == "at least 5 s"


@pytest.mark.parametrize(
    ("seconds", "words"), [(0.2, "1 s"), (89, "89 s"), (600, "10 min"), (7195, "2 h 0 min")]
)
def test_durations(seconds, words):
    assert duration(seconds) == words
