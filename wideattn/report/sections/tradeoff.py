"""The report's first figure, the score against latency, and the one table of latencies."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from wideattn.report.render.canvas import canvas, captioned, plain_ticks
from wideattn.report.render.document import Figure, Table
from wideattn.report.sections.figures import coloured, draw_baselines, mark
from wideattn.report.sections.tables import figure as rounded
from wideattn.results.entries import Entry
from wideattn.results.findings import Findings, Point

FAST_READOUT = (
    "A classifier reads only one position of its last layer, and the fast readout computes only "
    "that one. It gives the same answers as the full readout, which computes them all."
)


def _typical_length(findings: Findings) -> int | None:
    """A budget is judged at the full length, and the figure must agree with that."""
    profile = findings.study.profile
    return None if profile.budget_ms else profile.typical_length


def _rows(findings: Findings, entry: Entry) -> pd.DataFrame:
    """A shape's rows of measured inference, with the fast readout if it has that."""
    assert findings.profile is not None
    rows = findings.profile.query("mode == 'inference' and status == 'measured'")
    rows = rows[rows.model == entry.run.model_name]
    length = _typical_length(findings)
    rows = rows[
        rows.length == (length if length in set(rows.length) else entry.run.study.data.positions)
    ]
    return rows.sort_values(["batch", "readout"]).drop_duplicates("batch")


def figure(findings: Findings) -> Figure:
    every = pd.concat(_rows(findings, e) for point in findings.points for e in point.entries)
    # Of a typical length there are two batches, as a server would have.
    is_typical = _typical_length(findings) in set(every.length)
    batches = sorted(set(every.batch))[:2] if is_typical else [1]
    drawing, grid = canvas(len(findings.points), len(batches), height=3.3, sharey="row")
    for row, point in zip(grid, findings.points, strict=True):
        for axes, batch in zip(row, batches, strict=True):
            _panel(axes, point, findings, batch)
        row[0].set(ylabel=f"test {findings.metric.axis}", title=point.label)
        draw_baselines(row, point, findings.metric, only_best=True)
    lengths = " or ".join(f"{length:,}" for length in sorted(set(every.length)))
    mean = ", the mean length of the data" if is_typical else ""
    caption = (
        f"Each shape's test score, with its 95% interval, against its median latency on inputs of "
        f"{lengths} tokens{mean}, on {every.device.iloc[0]}. A baseline's time includes "
        "tokenising, and a shape's does not."
    )
    if findings.study.profile.budget_ms:
        caption += " A line to the right ends at the 95th percentile, which the budget is for."
    return captioned(drawing, "trade-off", caption)


def _panel(axes: Axes, point: Point, findings: Findings, batch: int) -> None:
    teachers = {entry.run.study.train.teacher_shape for entry in point.entries}
    for entry, colour in coloured(point):
        for row in _rows(findings, entry).query("batch == @batch").itertuples():
            mark(axes, row.latency_ms, entry, colour)
            level = findings.metric.scale * entry.test.mean
            at = row.latency_ms, level
            name = f"{entry.shape}, teacher" if entry.shape in teachers else str(entry.shape)
            axes.annotate(name, at, (5, -11), textcoords="offset points", color=colour)
            if findings.study.profile.budget_ms:
                axes.hlines(level, row.latency_ms, row.latency_p95_ms, color=colour, lw=1)
    if batch == 1:
        for marker, (name, costs) in zip("sD", point.baseline_costs.items(), strict=False):
            score = findings.metric.scale * point.baselines[name].mean()
            axes.plot(costs["latency_ms"], score, marker, color="0.4", label=name)
        if budget := findings.study.profile.budget_ms:
            axes.axvline(budget, color="#d55e00", lw=1, label="latency budget")
    inputs = "one input" if batch == 1 else f"a batch of {batch}"
    axes.set(xlabel=f"ms for {inputs}", xscale="log")
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.2, high * 1.4)
    plain_ticks(axes)


def table(profile: pd.DataFrame) -> Table:
    """A row a shape, readout and length. profile.csv has all that was measured."""
    keys = [column for column in profile if "." in column or column == "hold"]
    keys += ["shape", "readout", "length"]
    rows = []
    timed = profile.query("mode != 'decode'")
    is_mixed = timed.device.nunique() > 1
    for _, own in timed.groupby(["model", "readout", "length"], sort=False):
        row: dict[str, Any] = {key: own[key].iloc[0] for key in keys}
        for one in own.itertuples():
            kind = "training step" if one.mode == "training" else "batch"
            is_single = (kind, one.batch) == ("batch", 1)
            name = "one input, ms" if is_single else f"{kind} of {one.batch}, ms"
            name += f", on {one.device}" if is_mixed else ""
            row[name] = rounded(one.latency_ms) if one.status == "measured" else "does not fit"
            if is_single:
                size = one.memory_mb if pd.isna(one.peak_mb) else one.peak_mb
                row["its 95th percentile"] = rounded(one.latency_p95_ms)
                row["its memory, MB"] = rounded(size)
        rows.append(row)
    memory = "a measured peak" if profile.peak_mb.notna().any() else "the compiler's figure"
    places = " and ".join(("on " + timed.device + ", in " + timed["dtype"]).unique())
    caption = (
        f"Medians of interleaved calls, {places}. Memory is {memory}. profile.csv has "
        "all that was measured."
    )
    return Table("latency", pd.DataFrame(rows, dtype=object), caption)
