"""The search for learning rates: which models are tried, and at which rate next.

All of it follows from the study and from the trials' scores. So hosts agree, and a search that was
stopped goes on as if it had not been.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from wideattn.config.schema import Study
from wideattn.config.shapes import Shape
from wideattn.config.sweep import TUNED, Run, own_weights, point_name, without_budget
from wideattn.config.train import TrainConfig

# Of a run's steps. Much shorter trials favour rates that are too high for the run.
SHARE = 0.4
FEWEST_TRIALS, _MOST_TRIALS = 3, 12
_LARGE = 1e8  # weights in the blocks, from which narrower copies of a model are tried in its place
# A share of the first loss. It is large, since a high rate catches up once it falls.
_HOPELESS, _PARTS, _SHORTEST_PART = 0.15, 10, 10

Scores = Mapping[float, tuple[float, ...] | None]
"""By rate: a trial's scores on validation, of which more is better, or None if it was given up."""


class Search(NamedTuple):
    runs: list[Run]
    """Those that take the rate: one model's, under every seed and budget, or a ladder's rest."""
    narrowed: int = 1
    """The first run's model is tried at its width divided by this."""
    is_final: bool = True
    """Otherwise it only finds where the next search starts."""

    def tried(self, steps: Callable[[Run], int]) -> Run:
        """The run that its trials shorten: the longest of its first model."""
        own = (run for run in self.runs if model_of(run) == model_of(self.runs[0]))
        return max(own, key=steps)


def model_of(run: Run) -> str:
    """A name for all runs that take one rate, whatever their seeds and budgets."""
    return without_budget(run).model_name


def tried_for(run: Run, narrowed: int) -> str:
    """The name of the model whose trials stand for the run's."""
    return model_of(_narrowed(run, narrowed))


def chains(runs: Sequence[Run]) -> list[list[Search]]:
    """The searches that these runs need. Within a chain, each starts where the one before ended."""
    by_model: dict[str, list[Run]] = {}
    for run in runs:
        if run.study.train.learning_rate == "auto":
            by_model.setdefault(model_of(run), []).append(run)
    found, ladders = [], dict[str, dict[int, list[list[Run]]]]()
    for own in by_model.values():
        point = dict(without_budget(own[0]).point)
        if own[0].study.model.parameterisation != "completep":  # so no rate carries over
            found.append([Search(own)])
        else:
            size = point.pop("parameters", 0)
            ladders.setdefault(point_name(point), {}).setdefault(size, []).append(own)
    for by_size in ladders.values():
        smallest, *larger = (by_size[size] for size in sorted(by_size))
        for rank, own in enumerate(smallest):
            # Shapes are deepest first. The widest of the smallest stands for all that are wider.
            like = slice(rank, None if own is smallest[-1] else rank + 1)
            rest = [run for rung in larger for model in rung[like] for run in model]
            found.append(_chain(own, rest))
    return found


def _chain(smallest: list[Run], larger: list[Run]) -> list[Search]:
    if own_weights(smallest[0].study) >= _LARGE:
        return [Search(smallest, 4, is_final=False), Search([*smallest, *larger], 2)]
    return [Search(smallest), Search(larger)] if larger else [Search(smallest)]


def first_rate(study: Study) -> float:
    if study.model.pretrained or study.train.optimiser == "lion":
        return 1e-4
    has_muon, has_completep = (
        study.train.optimiser == "muon",
        study.model.parameterisation == "completep",
    )
    if has_muon and has_completep:
        return 2e-2
    return 1e-2 if has_muon or has_completep else 1e-3


def best(scores: Scores) -> float | None:
    """Of rates that tie, the lowest. None if all have diverged."""
    finished = {rate: scores[rate] or () for rate in sorted(scores) if scores[rate]}
    return max(finished, key=finished.__getitem__, default=None)


def next_rates(start: float, scores: Scores) -> list[float]:
    """Those to try next. There are none once the best has a worse one on each side."""
    if not scores:
        return [start, start / 2, start * 2]
    leader = best(scores) or min(scores)
    untried = [rate for rate in (leader / 2, leader * 2) if rate not in scores]
    return untried if len(scores) < _MOST_TRIALS else []


def is_hopeless(losses: Sequence[float], steps: int, leader: Sequence[float] = ()) -> bool:
    """Whether a trial's loss, over a tenth of its steps, is far above what it was before.

    Or far above that of the `leader` so far, a trial of a lower rate on the same batches.
    """
    if (part := steps // _PARTS) < _SHORTEST_PART or not losses:
        return False
    own, theirs = (
        [fmean(each[start : start + part]) for start in range(0, len(each) - part + 1, part)]
        for each in (losses, leader)
    )
    return any(
        loss - min(losses[0], *own[:n], *theirs[n : n + 1]) > _HOPELESS * losses[0]
        for n, loss in enumerate(own[1 : _PARTS - 2], 1)
    )


def trial_of(run: Run, train: TrainConfig, rate: float, narrowed: int = 1) -> Run:
    """A shorter `run` at this rate. `train` is the run's own, with its budget in steps."""
    steps = math.ceil(SHARE * train.steps)
    changes = {"steps": steps, "learning_rate": rate, "warmup": min(train.warmup, steps // 2)}
    changes |= {"eval_every": train.eval_every, "checkpoint_every": train.checkpoint_every}
    unset = {"epochs": None, "tokens": None, "equal": "steps"}
    trial = _narrowed(without_budget(run), narrowed).changed(train=changes | unset)
    return Run(trial.point | {"train.steps": steps, TUNED: rate}, trial.study, is_trial=True)


def _narrowed(run: Run, factor: int) -> Run:
    if factor == 1:
        return run
    model, mesh = run.study.model, run.study.mesh

    def divided(size: int, multiple: int) -> int:
        """It stays a multiple of all that a mesh may split it by."""
        multiple = math.gcd(size, multiple)
        return max(round(size / factor / multiple), 1) * multiple

    heads = divided(run.shape.heads, model.queries_per_key * max(mesh.tensor, 1))
    sizes = {"width": divided(model.width, 64), "mlp_dim": divided(model.mlp_dim, 64)}
    study = run.study.model_copy(update={"shapes": [str(Shape(run.shape.layers, heads))]})
    point = run.point | {"model.width": sizes["width"]}
    return replace(run, point=point, study=study).changed(model=sizes)
