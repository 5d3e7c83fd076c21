"""What a token costs to write, for causal models."""

import matplotlib as mpl
import pandas as pd

from wideattn.report.render.canvas import STYLE, canvas, plain_ticks, rendered
from wideattn.report.render.document import Block, Figure, Heading, Table
from wideattn.report.sections.figures import coloured, mark
from wideattn.report.sections.tables import figure as rounded
from wideattn.results.findings import Findings


def measured(findings: Findings) -> pd.DataFrame:
    if findings.profile is None:
        return pd.DataFrame()
    return findings.profile.query("mode == 'decode' and status == 'measured'")


def section(findings: Findings) -> list[Block]:
    rows = measured(findings)
    if rows.empty:
        return []
    return [Heading("Time a token"), figure(findings), _table(rows)]


@mpl.rc_context(STYLE)
def figure(findings: Findings) -> Figure:
    rows = measured(findings)
    drawing, grid = canvas(len(findings.points), 2, sharey="row")
    for panels, point in zip(grid, findings.points, strict=True):
        study = point.entries[0].run.study
        for axes, batch in zip(panels, (1, study.train.batch), strict=True):
            timed = rows[(rows.batch == batch) & (rows.length == study.data.positions)]
            for entry, colour in coloured(point):
                for ms in timed.latency_ms[timed.model == entry.run.model_name]:
                    mark(axes, ms, entry, colour, label=str(entry.shape))
            axes.set(xlabel=f"ms a token, at batch {batch}", xscale="log")
            plain_ticks(axes)
        panels[0].set(ylabel=f"test {findings.metric.axis}", title=point.label)
    caption = "Each shape's test score, with its 95% interval, against its median time a token."
    return rendered(drawing, "time-a-token", caption)


def _table(rows: pd.DataFrame) -> Table:
    swept = [column for column in rows if "." in column or column == "hold"]
    cells = rows[[*swept, "shape", "length", "batch"]].copy()
    cells["first token, ms"] = rows.first_token_ms.map(rounded)
    cells["each further one, ms"] = rows.latency_ms.map(rounded)
    cells["cache, MB"] = rows.cache_mb.map(rounded).where(rows.cache_mb > 0, "none: recomputes")
    caption = (
        "The first token waits until a prompt of this length has been read. Each further one "
        "reads the cache, which holds the keys and values of that many positions."
    )
    return Table("time-a-token", cells, caption)
