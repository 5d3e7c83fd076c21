"""The figures that every study's report has."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from wideattn.config.sweep import Run
from wideattn.data.metrics import METRICS, Metric
from wideattn.report.render.canvas import COLOURS, STYLE, canvas, captioned, plain_ticks
from wideattn.report.render.document import Figure
from wideattn.results.entries import Entry
from wideattn.results.findings import Findings, Point

_DASHES = (":", "--", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (10, 3)))
_COSTS = {"latency_ms": "latency, ms", "memory_mb": "weights and activations, MB"}
_REACH = 2  # a baseline may stretch the shapes' range by this many times itself

Cost = Callable[[Entry], dict[str, Any]]
"""A shape's costs of one kind, each by what follows the shape in the legend."""


def coloured(point: Point) -> Iterator[tuple[Entry, str]]:
    for entry in point.entries:
        yield entry, COLOURS[point.family.index(entry.shape) % len(COLOURS)]


def mark(axes: Axes, x: float, entry: Entry, colour: str, **style: Any) -> None:
    scale = METRICS[entry.run.study.compare.metric].scale
    spread = None if math.isnan(entry.test.low) else scale * entry.test.half_width
    axes.errorbar(x, scale * entry.test.mean, spread, fmt="o", color=colour, capsize=3, **style)


def draw_baselines(
    panels: Sequence[Axes], point: Point, metric: Metric, only_best: bool = False
) -> None:
    """Draws baselines after the shapes, on panels that share an axis, and squashes no interval."""
    low, high = panels[0].get_ylim()
    levels = {name: metric.scale * scores.mean() for name, scores in point.baselines.items()}
    ranked = sorted(levels, key=lambda name: -metric.sign * levels[name])
    for dashes, name in zip(cycle(_DASHES), ranked[:1] if only_best else ranked):
        level, label = levels[name], f"best baseline: {name}" if only_best else name
        if low - _REACH * (high - low) <= level <= high + _REACH * (high - low):
            for axes in panels:
                axes.axhline(
                    level, linestyle=dashes, color="0.4", lw=1, label=textwrap.fill(label, 24)
                )
        elif name == ranked[0]:
            where = f"{label}, at {level:.3g}, is off the scale"
            panels[0].plot([], [], linestyle="none", label=textwrap.fill(where, 24))
    if metric.unit == "%":  # few seeds give an interval that passes what is possible
        low, high = panels[0].get_ylim()
        if low < -2 or high > 102:
            panels[0].set_ylim(max(low, -2), min(high, 102))


def _panels(findings: Findings, each: int = 1) -> tuple[Any, np.ndarray]:
    """`each` panels for each point of the sweep, with the test score on one scale."""
    columns = each if each > 1 else min(len(findings.points), 3)
    figure, grid = canvas(math.ceil(len(findings.points) * each / columns), columns, sharey=True)
    for axes in grid.flat[len(findings.points) * each :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(f"test {findings.metric.axis}")
    return figure, grid.flatten()[: len(findings.points) * each].reshape(-1, each)


def accuracy(findings: Findings) -> Figure:
    figure, grid = _panels(findings)
    for axes, point in zip(grid.flat, findings.points, strict=False):
        for x, (entry, colour) in enumerate(coloured(point)):
            mark(axes, x, entry, colour)
            seeds = findings.metric.scale * entry.scores().mean(1)
            axes.plot(np.full(len(seeds), x + 0.1), seeds, ".", color=colour, alpha=0.45)
        axes.set_xticks(range(len(point.entries)), [str(entry.shape) for entry in point.entries])
        axes.set(xlim=(-0.5, len(point.entries) - 0.5), xlabel="layers × heads", title=point.label)
    for axes, point in zip(grid.flat, findings.points, strict=False):
        draw_baselines([axes], point, findings.metric)
    caption = (
        "By shape: the mean with its 95% interval, each seed as a dot, and baselines as lines. "
        "Those that are far behind are left out."
    )
    return captioned(figure, "accuracy", caption)


def against(findings: Findings, costs: Mapping[str, Cost], name: str, caption: str) -> Figure:
    """The test score against each cost, in a panel for each cost and point of the sweep."""
    figure, grid = _panels(findings, len(costs))
    for row, point in zip(grid, findings.points, strict=True):
        for axes, (label, cost_of) in zip(row, costs.items(), strict=True):
            for entry, colour in coloured(point):
                for kind, x in cost_of(entry).items():
                    face = "white" if kind == ", full" else colour
                    if pd.notna(x):
                        mark(axes, x, entry, colour, mfc=face, label=f"{entry.shape}{kind}")
            axes.set(xlabel=label, xscale="log")
            low, high = axes.get_xlim()
            axes.set_xlim(low / 1.2, high * 1.2)  # equal costs put all marks in one place
            plain_ticks(axes, narrow=axes.get_gridspec().ncols > 2)
        row[0].set(title=point.label)
    return captioned(figure, name, caption)


def cost(findings: Findings) -> Figure:
    def of(column: str) -> Cost:
        return lambda e: {f", {one}": findings.cost(e, one, column) for one in ("fast", "full")}

    caption = (
        "Against the cost of inference at batch 1. Filled marks use the fast readout, and hollow "
        "ones compute every row."
    )
    return against(findings, {label: of(key) for key, label in _COSTS.items()}, "cost", caption)


def by_length(findings: Findings, profile: pd.DataFrame) -> Figure:
    figure, grid = canvas(len(findings.points), 2)
    single = profile.query("mode == 'inference' and batch == 1").sort_values("length")
    for row, point in zip(grid, findings.points, strict=True):
        for axes, (column, label) in zip(row, _COSTS.items(), strict=True):
            for entry, colour in coloured(point):
                own = single[single.model == entry.run.model_name]
                for readout, rows in own.groupby("readout"):
                    line, name = ".-" if readout == "fast" else ".--", f"{entry.shape}, {readout}"
                    axes.loglog(rows.length, rows[column], line, color=colour, label=name)
            axes.set(xlabel="length", ylabel=label, title=point.label)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
            plain_ticks(axes)
    return captioned(figure, "by-length", "Inference at batch 1, against the input's length.")


def learning_curves(findings: Findings) -> Figure:
    figure, grid = canvas(len(findings.points), 2)
    metric = f"validation_{findings.study.compare.metric}"
    for (loss, validation), point in zip(grid, findings.points, strict=True):
        for entry, colour in coloured(point):
            rows = pd.DataFrame(row for one in entry.seeds.values() for row in one.folder.metrics())
            if rows.empty:
                continue
            window = math.ceil(rows.step.max() / 50)
            binned = rows.groupby([rows.step.sub(1) // window]).mean(numeric_only=True)
            loss.plot(binned.step, binned.loss, color=colour, label=str(entry.shape))
            scores = rows.dropna(subset=metric).groupby("step")[metric].agg(["mean", "min", "max"])
            scores *= findings.metric.scale
            validation.plot(scores.index, scores["mean"], ".-", color=colour)
            validation.fill_between(
                scores.index, scores["min"], scores["max"], color=colour, alpha=0.15, lw=0
            )
        loss.set(xlabel="step", ylabel="training loss, nats", title=point.label)
        validation.set(xlabel="step", ylabel=f"validation {findings.metric.axis}")
    caption = "Means over seeds. The loss is averaged in up to 50 windows; bands span the seeds."
    return captioned(figure, "learning-curves", caption)


def compute(findings: Findings) -> Figure:
    caption = "Against the compute of one run: its matrix products, counted at full length."
    return against(
        findings, {"training TFLOPs": lambda e: {"": e.training_tflops}}, "compute", caption
    )


@mpl.rc_context(STYLE)
def by_run(curves: pd.DataFrame, runs: Sequence[Run], metric: str) -> Figure:
    """A line a run, from `records.curves`. The seeds of one shape and sweep point look alike."""
    figure, ((axes,),) = canvas(1, 1, height=3.5)
    group_of = {run.name: run.name.rpartition("-seed")[0] for run in runs}
    groups = list(dict.fromkeys(group_of.values()))
    for name, rows in curves.dropna(subset=metric).groupby("run", sort=False):
        turn, colour = divmod(groups.index(group_of[name]), len(COLOURS))
        axes.plot(
            rows.step,
            rows[metric],
            color=COLOURS[colour],
            linestyle=("-", *_DASHES)[turn % (len(_DASHES) + 1)],
            marker="." if len(rows) <= 50 else "",
            lw=1,
            label=group_of[name],
        )
    axes.set(xlabel="step", ylabel=metric.replace("_", " "))
    return captioned(figure, "by-run", "A line a run.")
