"""Runs that follow from others.

Under "wsd", runs that differ only in their budget are one run until the shorter decays. A student
waits for its teacher, which has its seed and its point of the sweep.
"""

from collections.abc import Sequence

from wideattn.config import rates
from wideattn.config.schema import Study
from wideattn.config.sweep import SWEPT_BUDGETS, Run, identity, shapes_at, untuned
from wideattn.config.train import TrainConfig
from wideattn.system.console import some, warn
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest


def _train(run: Run) -> TrainConfig:
    return run.study.train.at_length(run.study.data.positions)


def stable_steps(run: Run) -> int | None:
    """The step at which longer runs can branch off this one, if its study sweeps the budget."""
    train = _train(run)
    if train.schedule != "wsd" or not SWEPT_BUDGETS & run.point.keys():
        return None
    if train.curriculum or run.reference or train.teacher:  # earlier steps depend on the budget too
        return None
    return train.steps - train.decay_steps


def trunks(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs in groups that share a stable phase, shortest first. Any other run is alone."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        key = run.name
        if stable_steps(run):
            alike = {k: v for k, v in identity(run.study).items() if k not in SWEPT_BUDGETS}
            others = {k: v for k, v in run.point.items() if k not in SWEPT_BUDGETS}
            key = digest(alike, others, run.shape, run.seed, _train(run).warmup)
        groups.setdefault(key, []).append(run)
    return [sorted(group, key=lambda run: _train(run).steps) for group in groups.values()]


def shorter_runs(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """By name, the runs that each can branch off, longest first."""
    return {run.name: own[:at][::-1] for own in trunks(runs) for at, run in enumerate(own)}


def shared_steps(runs: Sequence[Run]) -> dict[str, int]:
    """By name, the steps that each run takes over from a shorter one."""
    found = shorter_runs(runs).items()
    return {name: (stable_steps(shorter[0]) or 0) if shorter else 0 for name, shorter in found}


def _class_of(run: Run) -> str:
    return digest(untuned(run.point), run.seed)


def prerequisites(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """By a student's name, the runs of its teacher's shape: one for each learning rate."""
    by_place: dict[tuple, list[Run]] = {}
    for run in runs:
        by_place.setdefault((_class_of(run), run.shape), []).append(run)
    return {
        run.name: by_place.get((_class_of(run), shape), [])
        for run in runs
        if (shape := run.study.train.teacher_shape)
    }


def inseparable(runs: Sequence[Run]) -> list[list[Run]]:
    """The groups that go to one shard: runs that share a teacher, steps or a search for rates."""
    taught: dict[str, list[Run]] = {_class_of(r): [] for r in runs if r.study.train.teacher_shape}
    others: list[Run] = []
    for run in runs:
        if run.study.train.learning_rate != "auto":
            taught.get(_class_of(run), others).append(run)
    searched = (
        list({run.name: run for search in chain for run in search.runs}.values())
        for chain in rates.chains(runs)
    )
    return [*taught.values(), *searched, *trunks(others)]


def check_prerequisites(study: Study, models: Sequence[Run]) -> None:
    students = [run for run in models if run.study.train.teacher]
    if study.train.teacher and not students and "train.teacher" not in study.sweep:
        warn(f"train.teacher does nothing, since {study.train.teacher} is the only shape.")
    for run in students:
        teacher, family = run.study.train.teacher_shape, shapes_at(study, run.point).family
        if teacher and teacher not in family:
            raise UserError(
                f"train.teacher = {teacher} is not among the shapes: {some(list(map(str, family)))}"
                ". Add it, or give the folder of a finished run."
            )


def shard_of(runs: Sequence[Run], index: int, shards: int) -> list[Run]:
    return [run for group in inseparable(runs)[index::shards] for run in group]
