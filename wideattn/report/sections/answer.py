"""A study's first screen: what to use, how sure that is, and what to run next."""

import itertools
import math
import shlex
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from wideattn.config.train import BUDGETS
from wideattn.report.render.canvas import COLOURS, NARROW, canvas, captioned
from wideattn.report.render.document import Answer, Command, Figure, Table, counted
from wideattn.report.sections import differences, reshaping, tables, verdict
from wideattn.results import effects
from wideattn.results.findings import Findings, Point
from wideattn.results.recommendation import Recommendation

_MOST_WARNINGS = 3


class Mark(NamedTuple):
    name: str
    score: float
    half_width: float
    ms: float | None
    is_chosen: bool


def of_a_study(findings: Findings, choice: Recommendation) -> Answer:
    notes, step = qualifications(findings, choice), _next_step(findings, choice)
    if not (point := choice.point):
        return Answer(choice.sentence, None, None, notes, step)
    controlled = effects.by_point(findings)
    if of_an_idea := differences.answer(findings, controlled):
        verdicts = {one.verdict for _, own in controlled for one in own}
        if not findings.unfinished and "inconclusive" in verdicts:
            step = _adding_seeds(findings, 2 * len(findings.study.seeds))
        return of_an_idea._replace(qualifications=[choice.sentence, *notes], next_step=step)
    heals = findings.study.train.heals
    table = reshaping.table(findings, point) if heals else _table(findings, choice, point)
    return Answer(choice.sentence, _figure(findings, choice, point), table, notes, step)


def qualifications(findings: Findings, choice: Recommendation) -> list[str]:
    found, point = choice.qualifications, choice.point
    if point and _all_know_little(findings, point):
        name, scores = point.best_baseline
        score = findings.metric.with_unit(scores.mean())
        found.append(f"No shape beats the yardstick of {name}, at {score}, so all know little.")
    found += [f"Warning: {one}" for one in verdict.warnings(findings)][:_MOST_WARNINGS]
    others = max(len(list(verdict.warnings(findings))) - _MOST_WARNINGS, 0)
    if others := others + len(verdict.reading_notes(findings)):
        found.append(f"The verdict has {counted(others, 'more note')} on the data and the runs.")
    return found


def _all_know_little(findings: Findings, point: Point) -> bool:
    """Whether they are language models from scratch, none of which beats counting n-grams."""
    if point.has_labels or findings.study.train.heals:
        return False
    _, scores = point.best_baseline
    return not any(entry.beats(scores) for entry in point.entries)


def _next_step(findings: Findings, choice: Recommendation) -> Command | None:
    study, folder = findings.study, findings.argument
    if findings.unfinished:
        return Command("To finish the study", f"wideattn compare {folder}")
    if not (point := choice.point):
        return None
    if choice.choice:
        return _use(findings, choice, point)
    if _all_know_little(findings, point) or not any(map(point.learned, point.entries)):
        return _training_longer(findings, point)
    wanted = choice.needs.seeds if choice.needs else 3
    if wanted > len(study.seeds):
        return _adding_seeds(findings, wanted)
    return _widening_the_margin(findings, choice.wider_margin) if choice.wider_margin else None


def _widening_the_margin(findings: Findings, least: float) -> Command:
    step = 10.0 ** (math.floor(math.log10(least)) - 1)
    margin = round(math.ceil(least / step) * step, 12)
    line = f"wideattn compare {findings.argument} --set compare.margin={margin:g}"
    return Command(f"To accept a loss of up to {findings.metric.amount(margin)}", line)


def _training_longer(findings: Findings, point: Point) -> Command:
    """In the study's own unit, which the warm-up and the validations follow."""
    train = point.entries[0].run.study.train
    unit = next((name for name in BUDGETS if name != "steps" and getattr(train, name)), "steps")
    line = (
        f"wideattn compare {findings.argument} --set train.{unit}={4 * getattr(train, unit):.12g}"
    )
    return Command("To train for longer", f"{line} --out {shlex.quote(findings.path + '-longer')}")


def _adding_seeds(findings: Findings, wanted: int) -> Command:
    study, folder = findings.study, findings.argument
    unused = (seed for seed in itertools.count() if seed not in study.seeds)
    seeds = [*study.seeds, *itertools.islice(unused, min(wanted - len(study.seeds), 10))]
    listed = ",".join(map(str, seeds))
    return Command("To add seeds", f"wideattn compare {folder} --set 'seeds=[{listed}]'")


def _use(findings: Findings, choice: Recommendation, point: Point) -> Command | None:
    study, line = findings.study, f"wideattn export {findings.argument}"
    if study.train.heals:
        return _of_reshaped(findings, choice, point)
    if choice.outcome and study.compare.metric == "bits_per_byte":
        run = shlex.quote(str(choice.outcome.folder.path))
        return Command("To try its best run", f'wideattn generate {run} "It was"')
    if point.baseline_costs:  # which only a classifier of texts has
        return Command("To export it", line)
    return Command("To export its best run", f"{line} --format jax") if choice.outcome else None


def _of_reshaped(findings: Findings, choice: Recommendation, point: Point) -> Command | None:
    if choice.wider_margin:
        return _widening_the_margin(findings, choice.wider_margin)
    if choice.choice == str(point.reference_shape):
        return None
    line = f"wideattn export {findings.argument} --format gguf"
    return Command("To write it for llama.cpp, or with hf for transformers", line)


def _marks(findings: Findings, choice: Recommendation, point: Point) -> list[Mark]:
    marks = []
    for entry in point.entries:
        score, is_chosen = entry.test, str(entry.shape) == choice.choice
        marks.append(
            Mark(entry.label, score.mean, score.half_width, findings.serving_ms(entry), is_chosen)
        )
    if findings.study.train.heals:  # the texts' own difficulty would hide the differences
        gaps = {one.entry.label: one.difference for one in point.comparisons}
        return [
            one._replace(score=gaps[one.name].mean, half_width=gaps[one.name].half_width)
            if one.name in gaps
            else one._replace(name=f"{one.name}, source", score=0, half_width=0)
            for one in marks
        ]
    name, scores = _baseline(point, choice)
    ms = point.baseline_costs.get(name, {}).get("latency_ms")
    return [*marks, Mark(name, scores.mean(), math.nan, ms, name == choice.choice)]


def _baseline(point: Point, choice: Recommendation) -> tuple[str, Any]:
    """The one that is chosen, or else the best, with its scores."""
    if choice.choice and choice.choice in point.baselines:
        return choice.choice, point.baselines[choice.choice]
    return point.best_baseline


def _figure(findings: Findings, choice: Recommendation, point: Point) -> Figure:
    marks, metric = _marks(findings, choice, point), findings.metric
    heals = findings.study.train.heals
    is_timed = any(one.ms for one in marks[: len(point.entries)])
    ratios = [3, 2] if is_timed else [1]
    drawing, (panels,) = canvas(
        1, len(ratios), 0.3 * len(marks) + 0.8, NARROW, sharey=True, width_ratios=ratios
    )
    colours = [COLOURS[0] if one.is_chosen else "0.55" for one in marks]
    for y, (one, colour) in enumerate(zip(marks, colours, strict=True)):
        spread = None if math.isnan(one.half_width) else metric.scale * one.half_width
        panels[0].errorbar(
            metric.scale * one.score, y, xerr=spread, fmt="o", color=colour, capsize=3
        )
    panels[0].set_yticks(range(len(marks)), [textwrap.fill(one.name, 18) for one in marks])
    panels[0].set(
        ylim=(len(marks) - 0.5, -0.5), xlabel=f"{'extra' if heals else 'test'} {metric.axis}"
    )
    panels[0].locator_params(axis="x", nbins=4)
    if metric.unit == "%":  # few seeds give an interval that passes what is possible
        low, high = panels[0].get_xlim()
        panels[0].set_xlim(max(low, -2), min(high, 102))
    has_intervals = any(one.half_width > 0 for one in marks)
    caption = "Scores have 95% intervals." if has_intervals else "Scores have no intervals."
    caption += " The choice is blue." if choice.choice else ""
    if heals:
        panels[0].axvline(findings.study.compare.margin, color=COLOURS[3], lw=1, ls="--")
        caption += " The dashed line is the margin."
    if is_timed:
        _draw_times(panels[1], marks, colours, _unit(findings))
        assert findings.profile is not None
        caption += f" Times are on {findings.profile.query('batch == 1').device.iloc[0]}."
    return captioned(drawing, "answer", caption)


def _draw_times(axes: Axes, marks: Sequence[Mark], colours: list[str], unit: str) -> None:
    bars = axes.barh(range(len(marks)), [one.ms or 0 for one in marks], 0.5, color=colours)
    axes.bar_label(bars, [tables.figure(one.ms) if one.ms else "" for one in marks], padding=2)
    axes.set(xlabel=unit, xticks=[])
    axes.margins(x=0.35)
    axes.tick_params(left=False)


def _unit(findings: Findings) -> str:
    return "ms a token" if findings.study.compare.metric == "bits_per_byte" else "ms an input"


def _table(findings: Findings, choice: Recommendation, point: Point) -> Table:
    metric, pairs = findings.metric, {one.entry.shape: one for one in point.comparisons}
    rows = []
    for entry in point.entries:
        row = {"shape": entry.label, f"test, {metric.unit}": metric.number(entry.test.mean)}
        if pair := pairs.get(entry.shape):
            row["difference"] = verdict.interval(pair.difference, metric)
        rows.append(row | {"verdict": pair.verdict if pair else "reference"})
    if point.has_labels:
        name, scores = _baseline(point, choice)
        score = metric.number(scores.mean())
        rows.append({"shape": name, f"test, {metric.unit}": score, "verdict": "baseline"})
    cells = pd.DataFrame(rows, columns=["shape", f"test, {metric.unit}", "difference", "verdict"])
    seeds = counted(min(len(entry.seeds) for entry in point.entries), "seed")
    caption = f"A difference is a 95% interval against {point.reference_shape}, over {seeds}."
    if not any(row.get("difference") for row in rows):
        cells, caption = cells.drop(columns="difference"), f"Scores are of {seeds}."
    return Table("answer", cells, caption)
