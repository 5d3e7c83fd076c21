"""What was and was not held equal, and how the runs were made."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from wideattn.config.keys import settings_of, show
from wideattn.config.sweep import TUNED, as_typed
from wideattn.model.settings.attention import only_options_of
from wideattn.report.render.document import Block, Bullets, Folded
from wideattn.results.findings import Findings, Point

_EQUAL = {
    "heads": "layers × heads, the width, each layer's MLP size and the classifier",
    "heads+mlp": "layers × heads, layers × MLP size, the width and the classifier",
    "params": "the weights in the blocks' matrices, as nearly as whole widths allow",
    "total": "all weights, with the embeddings and the head",
    "none": "the width, each layer's MLP size and the classifier",
}


def method(findings: Findings) -> list[Block]:
    procedure = Folded("How the study was run", [Bullets(list(_procedure(findings)))])
    if findings.study.train.heals:  # whose shapes are not meant to be equal
        return [procedure]
    return [Folded("What was held equal", [Bullets(list(_held(findings)))]), procedure]


def _held(findings: Findings) -> Iterator[str]:
    study = findings.study
    yield "Equal: head size, and under each seed the order of the batches of the same texts."
    by_rule: dict[str, list[Point]] = defaultdict(list)
    compared = [point for point in findings.points if len(point.entries) > 1]
    for point in compared:
        by_rule[point.entries[0].run.study.hold].append(point)
    for rule, points in by_rule.items():
        yield (
            f'Under hold = "{rule}", so are {_EQUAL[rule]}. A shape has up to '
            f"{_spread(points, 'parameters'):.2f} times the parameters of one that it is compared "
            f"with, and {_spread(points, 'forward_flops'):.2f} times the FLOPs with every row "
            "computed. Training time is not equal either."
        )
    yield from _budgets(compared)
    if TUNED in study.sweep:
        grid = ", ".join(f"{rate:g}" for rate in study.sweep[TUNED])
        yield f"The learning rate was chosen for each shape on validation, from {grid}."
    elif study.train.learning_rate == "auto":
        yield "Each shape's learning rate was searched for on validation; rates.csv has the trials."
    elif power := study.train.rate_by_depth:
        yield f"Each shape's rate is divided by its number of layers to the power {power:g}."
    else:
        yield "All shapes share one learning rate, which may suit some better than others."


def _spread(points: Sequence[Point], fact: str) -> float:
    """The largest ratio between two shapes of one point."""
    each = ([entry.facts[fact] for entry in point.entries] for point in points)
    return max(max(values) / min(values) for values in each)


def _budgets(points: Sequence[Point]) -> Iterator[str]:
    of_equal_steps = []
    for point in points:
        where = f" with {point.label}" if point.settings else ""
        steps = ", ".join(f"{e.shape} {e.mean_of('steps'):,.0f}" for e in point.entries)
        if any(entry.run.study.train.teacher_shape for entry in point.entries):
            yield f"The students{where} had other texts and targets. The steps taken: {steps}."
        elif point.entries[0].run.study.train.equal == "flops":
            flops = f"the training FLOPs of {point.reference_shape}"
            yield f"Every shape{where} had {flops}. The steps taken: {steps}."
        else:
            of_equal_steps.append(point)
    if of_equal_steps:
        labels = "; ".join(point.label for point in of_equal_steps)
        which = "Shapes" if len(of_equal_steps) == len(points) else f"With {labels}, shapes"
        yield (
            f"{which} that are compared had the same budget of steps, though one's step has up to "
            f"{_spread(of_equal_steps, 'step_flops'):.1f} times the FLOPs of another's. "
            'train.equal = "flops" evens that out.'
        )


def _procedure(findings: Findings) -> Iterator[str]:
    used = [one.run.study.model.attention for one in findings.outcomes]
    settings = only_options_of(used, settings_of(findings.study))
    if not findings.study.counts_steps:
        del settings["train.steps"]
    unused = set.intersection(*(set(dict(one.run.study.unused())) for one in findings.outcomes))
    if findings.study.has_equal_weights:  # which chooses them
        unused |= {"model.width", "model.mlp_dim"}
    for section in ("model", "train"):
        listed = (
            f"{key.partition('.')[2]} = {show(_values(findings, key, value))}"
            for key, value in settings.items()
            if key.startswith(f"{section}.") and value is not None and key not in unused
        )
        yield f"{section.capitalize()}: {', '.join(listed)}."
    yield "Each run was tested once, with the weights that scored best on validation."
    outcomes = findings.outcomes
    yield f"Data fingerprint: {_distinct(one.record['data']['fingerprint'] for one in outcomes)}."
    machines = ("{devices} × {device} in {dtype}".format(**one.result) for one in outcomes)
    versions = (f"{name} {v}" for one in outcomes for name, v in one.record["versions"].items())
    yield f"Trained on {_distinct(machines)}, with {_distinct(versions)}."


def _distinct(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(texts))


def _values(findings: Findings, key: str, usual: object) -> object:
    swept = findings.study.sweep.get(key)
    return [as_typed(key, value) for value in swept] if swept else usual
