"""What `plan` says of budgets: the whole cost, a corpus's tokens, and what a ladder can tell."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from wideattn.config import rates
from wideattn.config.blind_spots import blind_spots
from wideattn.config.order import shared_steps, stable_steps
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, shapes_at, without_budget
from wideattn.data import dataset
from wideattn.data.task import Target
from wideattn.data.tasks import target_of
from wideattn.model import counts
from wideattn.profiling import advice
from wideattn.report.render.document import Block, Paragraph
from wideattn.report.sections import aspect
from wideattn.results import ladder
from wideattn.training.spec import RunSpec

Models = Sequence[tuple[Run, RunSpec]]
"""The first run of each model."""


class Workload(NamedTuple):
    """All runs of one model, under any seed, rate and budget."""

    run: Run
    """The longest."""
    runs: int
    steps: int
    """Of all together, without those that a run takes over from a shorter one."""
    of_trials: float
    """The fewest that the search for its rate adds. A narrower copy's count by their cost."""

    @property
    def all_steps(self) -> float:
        return self.steps + self.of_trials


def workloads(runs: Sequence[Run], models: Models) -> list[Workload]:
    steps, shared = {run.model_name: spec.train.steps for run, spec in models}, shared_steps(runs)
    by_model: dict[str, list[Run]] = {}
    for run in runs:
        by_model.setdefault(without_budget(run).model_name, []).append(run)
    of_trials = _steps_of_trials(runs, steps)
    return [
        Workload(
            without_budget(max(own, key=lambda run: steps[run.model_name])),
            len(own),
            sum(steps[run.model_name] - shared[run.name] for run in own),
            of_trials.get(name, 0),
        )
        for name, own in by_model.items()
    ]


def _steps_of_trials(runs: Sequence[Run], steps: dict[str, int]) -> dict[str, float]:
    found: dict[str, float] = defaultdict(float)
    for search in (search for chain in rates.chains(runs) for search in chain):
        longest = search.tried(lambda run: steps[run.model_name])
        model = rates.model_of(longest)
        train = longest.study.train.model_copy(update={"steps": steps[longest.model_name]})
        trial = rates.trial_of(longest, train, 1, search.narrowed)
        found[model] += rates.FEWEST_TRIALS * trial.study.train.steps / search.narrowed**2
        if search.narrowed == 1:  # the run goes on from one of them
            found[model] -= stable_steps(trial) or 0
    return found


def of_the_search(work: Sequence[Workload], of_a_step: Sequence[float]) -> list[Block]:
    """The share that trials add, given the cost of a step of each model."""
    pairs = list(zip(work, of_a_step, strict=True))
    if not (added := sum(one.of_trials * cost for one, cost in pairs)):
        return []
    share = added / sum(one.steps * cost for one, cost in pairs)
    return [
        Paragraph(
            f"That includes the search for learning rates, which adds {share:.0%} if each is "
            f"found among its first {rates.FEWEST_TRIALS} trials. A given rate ends it."
        )
    ]


def remarks(study: Study, models: Models, more_warnings: Iterable[str]) -> list[Block]:
    """What a plan says below its tables, for any hardware."""
    runs, specs = zip(*models, strict=True)
    own = [spec for spec in specs if target_of(spec.data) is Target.NEXT_TOKEN and spec.train.steps]
    sentences = [*(spec.objective.further_cost for spec in specs), *map(_passes, own)]
    warnings = [*blind_spots(runs), *advice.lost_kernels(specs), *ladder_warnings(study, models)]
    sentences += [*map(_logits, own), *(f"Warning: {one}" for one in (*warnings, *more_warnings))]
    once = {without_budget(run).model_name: (without_budget(run), spec) for run, spec in models}
    sized = [
        (run, counts.block_weights(spec.architecture), counts.parameters(spec.architecture))
        for run, spec in once.values()
    ]
    widths = [aspect.widths(study, sized)] if study.has_equal_weights else []
    return [*widths, *(Paragraph(one) for one in dict.fromkeys(sentences) if one)]


def _passes(spec: RunSpec) -> str:
    data, train = spec.data, spec.train
    windows = train.steps * train.batch
    words = f"A run trains on {windows * data.length:,} tokens in {train.steps:,} steps"
    if not data.path:
        return f"{words}. Set data.path to see how many passes over the data that makes."
    there = len(dataset.load(data).train)
    return f"{words}: {windows / there:.3g} passes over the {there * data.length:,} for training."


def _logits(spec: RunSpec) -> str:
    classes, rows = spec.architecture.classes, spec.train.batch * spec.data.length
    most = spec.objective.most_rows(classes, spec.execution.platform)
    words = f"The logits of a batch, over {classes:,} ids, take {4e-9 * rows * classes:.3g} GB"
    if most >= rows:
        return f"{words}."
    return f"{words}, of which a device holds at most {4e-9 * most * classes:.3g} GB at a time."


def ladder_warnings(study: Study, models: Models) -> list[str]:
    if not study.sizes:
        return []
    found = []
    for size in study.sizes:
        shapes = shapes_at(study, {"parameters": size}).family
        if study.aspect_ratios and len(shapes) < len(study.aspect_ratios):
            found.append(f"At {size:,} weights, some aspect ratios come to the same depth.")
    if len({spec.train.warmup for _, spec in models if spec.stable_steps}) > 1:
        found.append(
            "Some runs cap train.warmup, and so share no steps with longer ones. Lower it."
        )
    if target_of(study.data) is not Target.NEXT_TOKEN:
        return found
    table = pd.DataFrame(_row(spec) | {"size": run.point["parameters"]} for run, spec in models)
    found += [f"`wideattn scaling` will fit no law: {fault}." for fault in ladder.faults(table)]
    if reason := ladder.why_no_budget(table):
        found.append(
            f"The law will not say how to spend compute: {reason}. "
            "Sweep train.tokens_per_parameter."
        )
    return found


def _row(spec: RunSpec) -> dict[str, int]:
    return {
        "width": spec.architecture.width,
        "layers": spec.architecture.layers,
        "parameters": counts.parameters(spec.architecture),
        "tokens": spec.train.steps * spec.train.batch * spec.data.length,
    }
