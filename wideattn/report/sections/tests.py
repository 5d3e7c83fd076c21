"""On which tests the shapes differ: a sentence, a table and a figure."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from wideattn.report.render.canvas import COLOURS, canvas, captioned, plain_ticks
from wideattn.report.render.document import Block, Figure, Paragraph, Table, counted
from wideattn.report.sections.verdict import costs, interval
from wideattn.results.tests.measures import COPYING, Measure
from wideattn.results.tests.verdicts import DIFFERENT, Row, beats_chance
from wideattn.system.console import some


def _by_test(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Without the single paradigms of a folder."""
    found: dict[str, list[Row]] = {}
    for row in rows:
        if not row.measure.family:
            found.setdefault(row.measure.test, []).append(row)
    return found


def _name(row: Row) -> str:
    return ", ".join(filter(None, [row.contender.name, row.measure.group.label]))


def sentence(rows: Sequence[Row]) -> list[Block]:
    words = " ".join(_clauses(rows))
    return [Paragraph(words, strong=True)] if words else []


def _clauses(rows: Sequence[Row]) -> Iterator[str]:
    differing: dict[str, list[Row]] = {}
    for row in sorted(rows, key=lambda row: bool(row.measure.family)):
        if row.verdict in DIFFERENT:
            differing.setdefault(_name(row), []).append(row)
    for name, own in differing.items():
        cost = f", with {costs(own[0].comparison)}," if own[0].comparison else ""
        found = some(list(map(_difference, own)), "; ", most=4)
        yield f"Against {own[0].reference.name}, {name}{cost} is {found}."
    level, at_chance = [], []
    for test, own in _by_test(rows).items():
        if not any(beats_chance(row.measure) for row in own):
            at_chance.append(test)
        elif {row.verdict for row in own}.isdisjoint(DIFFERENT) and any(r.verdict for r in own):
            level.append(test)
    if level:
        yield f"No difference is shown on {some(level)}."
    if at_chance:
        yield f"There is no verdict where no model is shown to beat chance: {some(at_chance)}."
    if any(row.difference and math.isnan(row.difference.low) for row in rows):
        yield "An interval takes two seeds."
    yield from _left_out([row.measure for own in _by_test(rows).values() for row in own])


def _difference(row: Row) -> str:
    assert row.difference
    amount = f"{row.metric.signed(row.difference.mean)} {row.metric.step}s"
    return f"{row.verdict} on {row.measure.test} ({amount}, {interval(row.difference, row.metric)})"


def _left_out(measures: Sequence[Measure]) -> Iterator[str]:
    tests = [one for one in measures if one.metric != COPYING]
    if counts := {f"{one.in_train:,} of {one.test}": None for one in tests if one.in_train}:
        yield f"Left out, since they occur in the training data: {some(list(counts))}."
    if unknown := {one.test: None for one in tests if not _is_checked(one)}:
        yield f"Not all training data is at hand, so it may hold items of {some(list(unknown))}."
    if unscored := {name: None for one in tests for name in one.unscored}:
        yield f"`wideattn evaluate` has yet to score {some(list(unscored), most=4)} on every test."


def _is_checked(measure: Measure) -> bool:
    models = (model for one in measure.group.contenders for model in one.models.values())
    return measure.in_train is not None and not any(model.is_pretrained for model in models)


def table(rows: Sequence[Row]) -> list[Block]:
    """It is left out where there are only the probes, which the figure shows."""
    shown = [row for own in _by_test(rows).values() for row in own]
    if all(row.measure.metric == COPYING for row in shown):
        return []
    cells = []
    for row in shown:
        measure, metric, score = row.measure, row.metric, row.score
        size = len(next(iter(measure.scores[row.contender.name].values())))
        spread = "" if math.isnan(score.low) else f" ± {metric.number(score.half_width)}"
        cells.append(
            {"test": measure.test, "of": counted(size, measure.unit), "model": _name(row)}
            | {"chance": "" if measure.chance is None else metric.number(measure.chance.mean())}
            | {"score": metric.with_unit(score.mean) + spread}
            | {"difference": row.difference and metric.signed(row.difference.mean)}
            | {"interval": row.difference and interval(row.difference, metric)}
            | {"verdict": "at chance" if row.verdict == "not-learned" else row.verdict}
        )
    caption = (
        "A difference is from the nearest row above that has none, on the same items. Its 95% "
        "interval is corrected for all tests and paradigms. tests.csv also has each paradigm."
    )
    return [Table("tests", pd.DataFrame(cells, dtype=object), caption)]


def figure(rows: Sequence[Row], by_position: pd.DataFrame) -> Figure:
    """A panel a test, and one for the loss by position."""
    by_test = _by_test(rows)
    names = list(dict.fromkeys(map(_name, rows)))
    colours = {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(names)}
    panels = len(by_test) + bool(len(by_position))
    drawing, grid = canvas(math.ceil(panels / 2), 2, max(0.2 * len(names) + 0.9, 1.9))
    for axes, (test, own) in zip(grid.flat, by_test.items(), strict=False):
        _scores(axes, test, own, colours)
    if len(by_position):
        _positions(grid.flat[panels - 1], by_position, colours)
    for spare in grid.flat[panels:]:
        spare.remove()
    caption = "Each shape's scores with their 95% intervals. A dashed line marks chance."
    if len(by_position):
        caption += (
            " Copying is how much lower the loss is on the second copy of a random string. The "
            "last panel has the loss after so many tokens of a test window."
        )
    return captioned(drawing, "tests", caption)


def _scores(axes: Any, test: str, rows: list[Row], colours: dict[str, str]) -> None:
    metric, chance = rows[0].metric, rows[0].measure.chance
    for y, row in enumerate(rows):
        spread = None if math.isnan(row.score.low) else metric.scale * row.score.half_width
        style = {"fmt": "o", "capsize": 3, "color": colours[_name(row)]}
        axes.errorbar(metric.scale * row.score.mean, y, xerr=spread, **style)
    if chance is not None:
        axes.axvline(metric.scale * chance.mean(), color="0.4", lw=1, ls="--")
    if metric.unit == "%":  # an interval on few items may reach past what can be
        axes.set_xlim(max(axes.get_xlim()[0], -2), min(axes.get_xlim()[1], 102))
    axes.set_yticks(range(len(rows)), list(map(_name, rows)))
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=metric.axis)
    axes.set_title(test, loc="left")


def _positions(axes: Any, table: pd.DataFrame, colours: dict[str, str]) -> None:
    for (shape, group), own in table.groupby(["shape", "group"], sort=False):
        colour = colours[", ".join(filter(None, [str(shape), str(group)]))]
        axes.plot(own.position, own.loss, color=colour, marker=".")
    axes.set(xscale="log", xlabel="position in the window", ylabel="nats a token")
    axes.set_title("loss by position", loc="left")
    plain_ticks(axes, narrow=True)
