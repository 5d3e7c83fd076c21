"""The report's tables, rounded for reading."""

import math
from typing import Any

import pandas as pd

from wideattn.config.sweep import TUNED, as_columns
from wideattn.data.metrics import Metric
from wideattn.report.render.document import Table, counted
from wideattn.report.sections.verdict import interval, margin
from wideattn.results.entries import Entry
from wideattn.results.findings import Findings, Point
from wideattn.results.statistics import Estimate

_TIMED = {"training": "A training step", "inference": "Inference", "decode": "Decoding one token"}


def _score(estimate: Estimate, metric: Metric) -> str:
    spread = "" if math.isnan(estimate.low) else f" ± {metric.number(estimate.half_width)}"
    return metric.number(estimate.mean) + spread


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    return "" if pd.isna(value) else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def accuracy(findings: Findings) -> Table:
    is_tuned = TUNED in findings.study.sweep or findings.study.train.learning_rate == "auto"
    metric, rows = findings.metric, []
    baselines = [_baseline_rows(point, metric) for point in findings.points]
    are_shared = all(own == baselines[0] for own in baselines)
    for point, own in zip(findings.points, baselines, strict=True):
        swept = as_columns(point.settings)
        swept.pop("sweep.parameters", None)  # each row has its own
        rows += [swept | _accuracy_row(entry, point, metric, is_tuned) for entry in point.entries]
        if not are_shared:
            rows += [swept | row for row in own]
    if are_shared:
        rows += baselines[0]
    origins = "; ".join(dict.fromkeys(point.data["origin"] for point in findings.points))
    count = sum(len(point.comparisons) for point in findings.points)
    stand_alone = all(entry.stands_alone for entry in findings.entries)
    method = f"95% intervals cover {'only' if stand_alone else 'seed and'} test-set noise"
    if count:
        references = dict.fromkeys(str(point.reference_shape) for point in findings.points)
        method = (
            f"Differences are from {' or '.join(references)}, in {metric.step}s, paired by seed. "
            f"{method}; those of differences are corrected for {counted(count, 'comparison')}. "
            f"Differences within {margin(findings)} count as equivalent"
        )
    caption = f"Test {metric.words} on {origins}, with baselines. {method}."
    return Table("accuracy", pd.DataFrame(rows, dtype=object), caption)


def _baseline_rows(point: Point, metric: Metric) -> list[dict[str, Any]]:
    return [
        {"shape": name, f"test, {metric.unit}": metric.number(scores.mean())}
        for name, scores in point.baselines.items()
    ]


def _accuracy_row(entry: Entry, point: Point, metric: Metric, is_tuned: bool) -> dict[str, Any]:
    comparison = next((one for one in point.comparisons if one.entry is entry), None)
    paired = comparison.difference if comparison and comparison.seeds else None
    sizes = {"parameters": entry.facts["parameters"]}
    if entry.run.study.model.ngrams or entry.run.study.model.pretrained:  # a table dwarfs the rest
        sizes["without embeddings"] = sizes["parameters"] - entry.facts["embedding_parameters"]
    return {
        "shape": str(entry.shape),
        **({"width": entry.run.study.model.width} if entry.run.study.has_equal_weights else {}),
        **{name: f"{size:,}" for name, size in sizes.items()},
        **({"rate": f"{entry.run.study.train.learning_rate:g}"} if is_tuned else {}),
        "seeds": len(entry.seeds),
        f"test, {metric.unit}": _score(entry.test, metric),
        "difference": metric.signed(paired.mean) if paired else "",
        "interval": interval(paired, metric) if paired else "",
        "verdict": comparison.verdict if comparison else "reference",
    }


def cost(profile: pd.DataFrame) -> list[Table]:
    """A table for each kind of measurement."""
    swept = [column for column in profile if "." in column or column == "hold"]
    tables = []
    swept += ["length"] if profile.groupby("model").length.nunique().max() > 1 else []
    for (mode, batch), rows in profile.groupby(["mode", "batch"], sort=False):
        cells = rows[[*swept, "shape", "readout", "kernel"]].copy()
        spread = rows.latency_p25_ms.map(figure) + " to " + rows.latency_p75_ms.map(figure)
        measured = rows.status == "measured"
        cells["ms"] = rows.latency_ms.map(figure).where(measured, "does not fit")
        cells["quartiles"] = spread.where(measured, "")
        cells["95th"] = rows.latency_p95_ms.map(figure)
        cells["tokens/s"] = rows.tokens_per_s.map(figure)
        for name, column in (("FLOP/s", "flops"), ("bandwidth", "bandwidth")):
            if (shares := rows[f"{column}_utilisation"]).notna().any():
                cells[f"% of {name}"] = (100 * shares.astype(float)).map(figure)
        if mode == "decode":
            cells["first token, ms"] = rows.first_token_ms.map(figure)
            cells["cache, MB"] = rows.cache_mb.map(figure)
        if rows.device.nunique() > 1:
            cells["device"] = rows.device
        cells["compile, s"] = rows.compile_s.map(figure)
        for part in ("weights", "optimiser", "activations"):
            if part != "optimiser" or mode == "training":
                cells[f"{part}, MB"] = rows[f"{part}_mb"].map(figure)
        if rows.peak_mb.notna().any():
            cells["peak, MB"] = rows.peak_mb.map(figure)
        if (rows.devices > 1).any():
            cells["mesh"] = rows.mesh
            cells["collectives"] = rows.collectives.map(figure)
            cells["their MB"] = rows.communication_mb.map(figure)
            cells["pipeline idle"] = rows.pipeline_idle.map("{:.0%}".format)
        first = rows.iloc[0]
        caption = (
            f"{_TIMED[mode]} at batch {batch}, on "
            f"{rows.devices.max()} × {first.device}, in {first['dtype']}: the median of "
            "interleaved calls on full-length inputs. Memory is for one device, and the compiler's "
            "figure; a peak is measured."
        )
        tables.append(Table(f"{mode}-batch-{batch}", cells, caption))
    return tables
