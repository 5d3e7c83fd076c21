"""What was and was not held equal, and how the runs were made."""

from collections.abc import Iterable, Iterator

from wideattn.config.attention import only_options_of
from wideattn.config.keys import settings_of, show
from wideattn.config.sweep import TUNED
from wideattn.report.document import Block, Bullets, Heading
from wideattn.report.findings import Findings


def method(findings: Findings) -> list[Block]:
    return [
        Heading("What was held equal"),
        Bullets(list(_held(findings))),
        Heading("Method"),
        Bullets(list(_procedure(findings))),
    ]


def _held(findings: Findings) -> Iterator[str]:
    study = findings.study
    yield (
        f"Equal: layers × heads ({study.family[0].total_heads}), width, head size, the classifier, "
        "the budget of steps, and under each seed the order of the batches."
    )
    for point in findings.points:
        where = f" with {point.label}" if point.settings else ""
        sizes = [entry.facts["parameters"] for entry in point.entries]
        flops = [entry.facts["forward_flops"] for entry in point.entries]
        rule = _distinct(entry.run.study.hold for entry in point.entries)
        mlp = "layers × MLP size" if rule == "heads+mlp" else "each layer's MLP size"
        yield (
            f'Under hold = "{rule}"{where}, {mlp} is equal too. Not held: the largest shape has '
            f"{max(sizes) / min(sizes):.2f} times the parameters of the smallest, and "
            f"{max(flops) / min(flops):.2f} times the FLOPs with every row computed. "
            "Training time is not equal either."
        )
    if TUNED in study.sweep:
        grid = ", ".join(f"{rate:g}" for rate in study.sweep[TUNED])
        yield f"The learning rate was chosen for each shape on validation, from {grid}."
    else:
        yield "All shapes share one learning rate, which may suit some better than others."


def _procedure(findings: Findings) -> Iterator[str]:
    used = [one.run.study.model.attention for one in findings.outcomes]
    settings = only_options_of(used, settings_of(findings.study))
    if findings.study.train.epochs:
        del settings["train.steps"]
    for section in ("model", "train"):
        listed = (
            f"{key.partition('.')[2]} = {show(findings.study.sweep.get(key, value))}"
            for key, value in settings.items()
            if key.startswith(f"{section}.") and value is not None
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
