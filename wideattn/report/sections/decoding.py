"""What a token costs to write, for causal models."""

import pandas as pd

from wideattn.report.render.document import Block, Figure, Heading, Table
from wideattn.report.sections.figures import Cost, against
from wideattn.report.sections.tables import figure as rounded
from wideattn.results.entries import Entry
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


def figure(findings: Findings) -> Figure:
    rows = measured(findings)

    def of(entry: Entry, batch: int) -> dict[str, float]:
        own = rows[(rows.model == entry.run.model_name) & (rows.batch == batch)]
        return {"": own.latency_ms[own.length == entry.run.study.data.positions].max()}

    batches = " or ".join(map(str, sorted({e.run.study.train.batch for e in findings.entries})))
    costs: dict[str, Cost] = {
        "ms a token, at batch 1": lambda e: of(e, 1),
        f"ms a token, at batch {batches}": lambda e: of(e, e.run.study.train.batch),
    }
    caption = "Each shape's test score, with its 95% interval, against its median time a token."
    return against(findings, costs, "time-a-token", caption)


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
