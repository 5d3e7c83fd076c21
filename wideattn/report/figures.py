"""The report's figures, as PNG for the page and PDF for a paper."""

import io
import math
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import matplotlib.figure
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from wideattn.config.sweep import model_key
from wideattn.report.document import Figure
from wideattn.report.findings import Entry, Findings, Point

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a user's "$" is a dollar
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_DASHES = (":", "--", "-.", (0, (6, 2, 1, 2, 1, 2)))


def canvas(rows: int, columns: int, height: float = 2.9, **shared: Any) -> tuple[Any, np.ndarray]:
    figure = matplotlib.figure.Figure((8, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def rendered(figure: Any, name: str, caption: str) -> Figure:
    legend: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    if legend:
        figure.legend(legend.values(), legend.keys(), loc="outside right center")
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Figure(name, png.getvalue(), pdf.getvalue(), caption)


def coloured(point: Point, findings: Findings) -> Iterator[tuple[Entry, str]]:
    for entry in point.entries:
        yield entry, COLOURS[findings.study.family.index(entry.shape) % len(COLOURS)]


def _mark(axes: Axes, x: float, entry: Entry, colour: str, **style: Any) -> None:
    spread = None if math.isnan(entry.test.low) else 100 * entry.test.half_width
    axes.errorbar(x, 100 * entry.test.mean, spread, fmt="o", color=colour, capsize=3, **style)


@mpl.rc_context(STYLE)
def accuracy(findings: Findings) -> Figure:
    columns = min(len(findings.points), 3)
    figure, grid = canvas(math.ceil(len(findings.points) / columns), columns, sharey=True)
    for axes in grid.flat[len(findings.points) :]:
        axes.remove()
    for axes, point in zip(grid.flat, findings.points, strict=False):
        for x, (entry, colour) in enumerate(coloured(point, findings)):
            _mark(axes, x, entry, colour)
            seeds = 100 * entry.scores().mean(1)
            axes.plot(np.full(len(seeds), x + 0.1), seeds, ".", color=colour, alpha=0.45)
        for dashes, (name, scores) in zip(_DASHES, point.baselines.items(), strict=False):
            axes.axhline(100 * scores.mean(), linestyle=dashes, color="0.4", lw=1, label=name)
        axes.set_xticks(range(len(point.entries)), [str(entry.shape) for entry in point.entries])
        axes.set(xlim=(-0.5, len(point.entries) - 0.5), xlabel="layers × heads", title=point.label)
    for axes in grid[:, 0]:
        axes.set_ylabel(f"test {findings.metric}, %")
    caption = (
        "By shape: the mean with its 95% interval, each seed as a dot, and baselines as lines."
    )
    return rendered(figure, "accuracy", caption)


@mpl.rc_context(STYLE)
def cost(findings: Findings) -> Figure:
    figure, grid = canvas(len(findings.points), 2, sharey="row")
    labels = {"latency_ms": "latency, ms", "memory_mb": "weights and activations, MB"}
    for row, point in zip(grid, findings.points, strict=True):
        for axes, (column, label) in zip(row, labels.items(), strict=True):
            for entry, colour in coloured(point, findings):
                for readout, face in (("fast", colour), ("full", "white")):
                    if x := findings.cost(entry, readout, column):
                        _mark(axes, x, entry, colour, mfc=face, label=f"{entry.shape}, {readout}")
            axes.set(xlabel=label, xscale="log")
            _plain_ticks(axes)
        row[0].set(ylabel=f"test {findings.metric}, %", title=point.label)
    caption = (
        "Against the cost of inference at batch 1. Hollow marks compute every row, as the paper "
        "does; filled marks use the fast readout, which gives the same logits."
    )
    return rendered(figure, "cost", caption)


@mpl.rc_context(STYLE)
def by_length(findings: Findings, profile: pd.DataFrame) -> Figure:
    figure, grid = canvas(len(findings.points), 2)
    labels = {"latency_ms": "latency, ms", "memory_mb": "weights and activations, MB"}
    single = profile.query("mode == 'inference' and batch == 1").sort_values("length")
    for row, point in zip(grid, findings.points, strict=True):
        for axes, (column, label) in zip(row, labels.items(), strict=True):
            for entry, colour in coloured(point, findings):
                for readout, rows in single[single.model == model_key(entry.run)].groupby(
                    "readout"
                ):
                    style = {"color": colour, "label": f"{entry.shape}, {readout}"}
                    axes.loglog(
                        rows.length, rows[column], ".-" if readout == "fast" else ".--", **style
                    )
            axes.set(xlabel="length", ylabel=label, title=point.label)
            _plain_ticks(axes)
    return rendered(figure, "by-length", "Inference at batch 1, against the input's length.")


def _plain_ticks(axes: Axes) -> None:
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())


@mpl.rc_context(STYLE)
def learning_curves(findings: Findings) -> Figure:
    figure, grid = canvas(len(findings.points), 2)
    metric = f"validation_{findings.study.compare.metric}"
    for (loss, validation), point in zip(grid, findings.points, strict=True):
        for entry, colour in coloured(point, findings):
            rows = pd.DataFrame(row for one in entry.seeds.values() for row in one.folder.metrics())
            if rows.empty:
                continue
            window = math.ceil(rows.step.max() / 50)
            binned = rows.groupby([rows.step.sub(1) // window]).mean()
            loss.plot(binned.step, binned.loss, color=colour, label=str(entry.shape))
            scores = 100 * rows.dropna().groupby("step")[metric].agg(["mean", "min", "max"])
            validation.plot(scores.index, scores["mean"], ".-", color=colour)
            validation.fill_between(
                scores.index, scores["min"], scores["max"], color=colour, alpha=0.15, lw=0
            )
        loss.set(xlabel="step", ylabel="training loss, nats", title=point.label)
        validation.set(xlabel="step", ylabel=f"validation {findings.metric}, %")
    caption = "Means over seeds. The loss is averaged in up to 50 windows; bands span the seeds."
    return rendered(figure, "learning-curves", caption)
