"""Runs that differ only in their budget. Under "wsd" they are one run until the shorter decays."""

from collections.abc import Sequence

from wideattn.config.sweep import Run, identity
from wideattn.config.train import TrainConfig
from wideattn.system.hashing import digest

_BUDGETS = {"train.steps", "train.tokens", "train.tokens_per_parameter"}


def _train(run: Run) -> TrainConfig:
    return run.study.train.at_length(run.study.data.positions)


def stable_steps(run: Run) -> int | None:
    """The step at which longer runs can branch off this one, if its study sweeps the budget."""
    train = _train(run)
    if train.schedule != "wsd" or not _BUDGETS & run.point.keys():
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
            alike = {k: v for k, v in identity(run.study).items() if k not in _BUDGETS}
            others = {k: v for k, v in run.point.items() if k not in _BUDGETS}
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
