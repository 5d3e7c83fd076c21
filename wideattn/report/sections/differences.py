"""Paired differences with their intervals: of shapes from the reference, and from a control."""

import math
from collections.abc import Sequence

import pandas as pd

from wideattn.config.keys import show
from wideattn.config.sweep import as_columns, as_typed
from wideattn.report.render.canvas import COLOURS, NARROW, canvas, captioned
from wideattn.report.render.document import Answer, Block, Figure, Paragraph, Table, counted
from wideattn.report.sections.verdict import costs, interval, margin
from wideattn.results import effects
from wideattn.results.effects import Groups
from wideattn.results.entries import Comparison
from wideattn.results.findings import Findings

_MOST_ON_A_SCREEN = 6
_COLOUR_OF = {"better": COLOURS[2], "worse": COLOURS[3], "equivalent": COLOURS[0]}
_COLOUR_OF |= {"no-worse": COLOURS[5], "inconclusive": "0.45", "not-learned": "0.75"}


def of_shapes(findings: Findings) -> list[Block]:
    groups = [
        (", ".join(filter(None, [point.label, f"minus {point.reference_shape}"])), paired)
        for point in findings.points
        if (paired := [one for one in point.comparisons if one.seeds])
    ]
    return [_figure(groups, findings, "differences", "the reference shape")] if groups else []


def answer(findings: Findings, groups: Groups) -> Answer | None:
    """The first screen of an idea against a control, if that has few enough comparisons."""
    rows = [
        {"with": point.label, "shape": one.entry.label}
        | {"difference": interval(one.difference, findings.metric), "verdict": one.verdict}
        for point, own in groups
        for one in own
    ]
    if not 0 < len(rows) <= _MOST_ON_A_SCREEN:
        return None
    verdicts = [
        f"{point.label} is " + ", and ".join(f"{one.verdict} at {one.entry.shape}" for one in own)
        for point, own in groups
    ]
    cells = pd.DataFrame(rows).drop(columns=["with"] if len(groups) == 1 else [])
    table = Table("answer", cells, "A difference is a 95% interval against the control.")
    figure = _figure(_labelled(groups), findings, "answer", "the control", NARROW)
    return Answer(f"Against {_control(findings)}, {'; '.join(verdicts)}.", figure, table, [], None)


def _control(findings: Findings) -> str:
    control = findings.study.compare.control
    return ", ".join(f"{key} = {show(as_typed(key, v))}" for key, v in control.items())


def _labelled(groups: Groups) -> list[tuple[str, list[Comparison]]]:
    return [(point.label, own) for point, own in groups]


def from_control(findings: Findings) -> list[Block]:
    if not findings.study.compare.control:
        return []
    groups, named, metric = effects.by_point(findings), _control(findings), findings.metric
    blocks: list[Block] = []
    blocks += [Paragraph(f"Not paired: {which}.") for which in effects.unpaired(findings)]
    if not groups:
        return [*blocks, Paragraph(f"No run can be paired with one of the control, {named}.")]
    rows = [
        as_columns(point.settings)
        | {"shape": str(one.entry.shape), "difference": metric.signed(one.difference.mean)}
        | {"interval": interval(one.difference, metric), "verdict": one.verdict, "with": costs(one)}
        for point, own in groups
        for one in own
    ]
    caption = (
        f"Each point minus the control, {named}, at the same shape, in {metric.step}s and paired "
        f"by seed. The 95% intervals are corrected for {counted(len(rows), 'comparison')}."
    )
    if any(one.advantages for _, own in groups for one in own):
        caption += " Where the winner had more of something, that may explain the difference."
    table = Table("effects", pd.DataFrame(rows, dtype=object), caption)
    return [*blocks, table, _figure(_labelled(groups), findings, "effects", named)]


def _figure(
    groups: Sequence[tuple[str, list[Comparison]]],
    findings: Findings,
    name: str,
    base: str,
    width: float = 8,
) -> Figure:
    """A panel a group, and in it a row a shape, the deepest on top."""
    metric, heights = findings.metric, [len(own) + 0.5 for _, own in groups]
    height = (0.22 * sum(heights) + 0.35 * len(groups) + 0.7) / len(groups)
    figure, grid = canvas(len(groups), 1, height, width, sharex=True, height_ratios=heights)
    band = metric.scale * findings.study.compare.margin
    for (axes,), (title, own) in zip(grid, groups, strict=True):
        axes.axvspan(-band, band, color="0.92")
        axes.axvline(0, color="0.4", lw=1)
        for y, (_, found, _, verdict, _) in enumerate(own):
            spread = None if math.isnan(found.low) else metric.scale * found.half_width
            style = {"fmt": "o", "capsize": 3, "color": _COLOUR_OF[verdict], "label": verdict}
            axes.errorbar(metric.scale * found.mean, y, xerr=spread, **style)
        axes.set_yticks(range(len(own)), [str(one.entry.shape) for one in own])
        axes.set_ylim(len(own) - 0.4, -0.6)
        axes.set_title(title, loc="left")
    side = "right" if metric.sign > 0 else "left"
    grid[-1, 0].set_xlabel(f"difference in {metric.step}s; {side} is better")
    caption = (
        f"Differences from {base}, with 95% intervals. The band is {margin(findings)} each way."
    )
    return captioned(figure, name, caption)
