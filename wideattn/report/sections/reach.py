"""How far into a sequence a model tracks state (Merrill and Sabharwal, arXiv 2503.03961)."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes
from scipy import stats

from wideattn.data.tasks import TASKS
from wideattn.report.render.canvas import canvas, captioned, plain_ticks
from wideattn.report.render.document import Block, Bullets, Figure, Heading, Table
from wideattn.report.sections.figures import coloured
from wideattn.results.findings import Findings

ENOUGH = 0.95
_FEWEST_POINTS = 3
_SIZES = ("model.width", "model.loop.repeats", "data.chain")  # these have columns of their own
# The published lines, as (slope, intercept), and how they read.
_PUBLISHED = {"depth": (4.8, -15.8), "width": (7.2, -41.7)}
_LINES = {"depth": "depth = {:.1f} log2(n*) {:+.1f}", "width": "n* = {:.1f} log2(width) {:+.1f}"}


def applies(findings: Findings) -> bool:
    task = TASKS.get(findings.study.data.task)  # a user's own may not be on this machine
    return task is not None and task.tracks_state


def effective_length(accuracy: Float[np.ndarray, " positions"]) -> int:
    """The positions before the first that is under 95%."""
    return int(np.argmin(np.append(accuracy, 0) >= ENOUGH))


def lengths(findings: Findings) -> pd.DataFrame:
    """A row a shape and sweep point. As in the paper, n* is that of the best seed."""
    rows = []
    for point in findings.points:
        for entry in point.entries:
            seeds = [one.result["test_accuracy_by_position"] for one in entry.seeds.values()]
            found, study = list(map(effective_length, seeds)), entry.run.study
            others = {key: value for key, value in point.settings.items() if key not in _SIZES}
            rows.append(
                {
                    "shape": str(entry.shape),
                    "depth": entry.facts["depth"],
                    "width": study.model.width,
                    "chain": study.data.chain,
                    **others,
                    "MFLOPs": round(entry.facts["forward_flops"] / 1e6, 2),
                    "last product, %": round(100 * np.mean(seeds, 0)[-1], 1),
                    "n*": max(found),
                    "by seed": ", ".join(map(str, found)),
                    "at the limit": "yes" if max(found) == study.data.length else "",
                }
            )
    table = pd.DataFrame(rows)
    return table if table.chain.any() else table.drop(columns="chain")


def section(findings: Findings) -> list[Block]:
    table = lengths(findings)
    caption = (
        f"The effective length n*: positions before the first whose test accuracy is under "
        f"{ENOUGH:.0%}, for the best seed. At the limit, data.length, the true n* may be larger. "
        "MFLOPs are for one input of that length, and the last product's accuracy is a mean."
    )
    if "chain" in table:
        caption += (
            " A model with a chain is scored only on the products that it writes itself: its "
            "accuracy is their mean, and its n* is the length of one of them, or 0."
        )
    blocks: list[Block] = [Heading("State tracking"), _by_position(findings)]
    return [*blocks, Table("effective-length", table, caption), *fits(table)]


def _by_position(findings: Findings) -> Figure:
    figure, ((axes,),) = canvas(1, 1)
    for number, point in enumerate(findings.points):
        for entry, colour in coloured(point):
            accuracy = 100 * entry.mean_of("test_accuracy_by_position")
            label = ", ".join(filter(None, [str(entry.shape), point.label]))
            style = {"color": colour, "ls": ("-", "--", ":", "-.")[number % 4], "label": label}
            axes.plot(np.arange(len(accuracy)) + 1, accuracy, marker=".", **style)
    axes.axhline(100 * ENOUGH, color="0.4", lw=0.7)
    axes.set(xlabel="position", ylabel="test accuracy, %", ylim=(0, 102))
    axes.xaxis.get_major_locator().set_params(integer=True)
    return captioned(figure, "by-position", "Accuracy by position, as the mean over seeds.")


def fits(table: pd.DataFrame) -> list[Block]:
    """Along each of depth and width, with everything else fixed."""
    if "chain" in table:  # the published lines are for models without one
        table = table[table.chain == 0]
    if table.empty:
        return []
    figure, (row,) = canvas(1, 2)
    sentences = []
    for axes, (along, fixed) in zip(row, [("depth", "width"), ("width", "depth")], strict=True):
        keys = [fixed, *(key for key in table if "." in key)]
        for values, rows in table.astype(dict.fromkeys(keys, str)).groupby(keys, sort=False):
            where = ", ".join(f"{key} {value}" for key, value in zip(keys, values, strict=True))
            rows = rows.sort_values(along)
            if rows[along].nunique() > 1:
                axes.plot(rows[along], rows["n*"], "o-", label=where)
                sentences.append(f"Against {along}, at {where}: {_fit(rows, along)}")
        _draw_published(axes, along, table[along])
    caption = "The effective length, beside the lines published for A5 at a far larger budget."
    return [Bullets(sentences), captioned(figure, "effective-length", caption)] if sentences else []


def _fit(rows: pd.DataFrame, along: str) -> str:
    published = f"Published: {_LINES[along].format(*_PUBLISHED[along])}."
    usable = rows[(rows["n*"] > 0) & (rows["at the limit"] == "")]
    if usable[along].nunique() < _FEWEST_POINTS or usable["n*"].nunique() < 2:
        return (
            f"no fit, which needs {_FEWEST_POINTS} points between 0 and the limit that are not "
            f"all alike. {published}"
        )
    x, y = ("n*", "depth") if along == "depth" else ("width", "n*")
    line = stats.linregress(np.log2(usable[x]), usable[y])
    ours = _LINES[along].format(line.slope, line.intercept)
    return f"{ours}, r² = {line.rvalue**2:.2f}, from {len(usable)} points. {published}"


def _draw_published(axes: Axes, along: str, own: Any) -> None:
    slope, intercept = _PUBLISHED[along]
    if along == "depth":
        x = np.linspace(min(own.min(), 6), max(own.max(), 6))
        y = 2 ** ((x - intercept) / slope)
    else:
        x = np.geomspace(min(max(own.min(), 64), 128), max(own.max(), 128))
        y = slope * np.log2(x) + intercept
    axes.plot(x, y, "--", color="0.4", lw=1, label="published")
    axes.set(xlabel=along, ylabel="effective length n*")
    axes.set_ylim(0)
    if along == "width":
        axes.set_xscale("log")
        plain_ticks(axes)
