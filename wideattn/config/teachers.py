"""Which runs of a study learn from which. A student has its teacher's seed and point."""

from collections.abc import Sequence

from wideattn.config.branches import trunks
from wideattn.config.sweep import Run, untuned
from wideattn.system.hashing import digest


def _class_of(run: Run) -> str:
    return digest(untuned(run.point), run.seed)


def teachers_of(runs: Sequence[Run]) -> dict[str, list[Run]]:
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
    """The groups that go to one shard: a teacher and its students, or runs that share steps."""
    taught: dict[str, list[Run]] = {_class_of(r): [] for r in runs if r.study.train.teacher_shape}
    others: list[Run] = []
    for run in runs:
        taught.get(_class_of(run), others).append(run)
    return [*taught.values(), *trunks(others)]
