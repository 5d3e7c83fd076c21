"""Reshaped models beside their source: what each loses, and what it saves."""

from typing import Any

import numpy as np
import pandas as pd

from wideattn.config.sweep import as_columns
from wideattn.data.metrics import as_ratio
from wideattn.results.entries import Entry
from wideattn.results.findings import Findings, Point
from wideattn.results.statistics import Estimate, Scores

PLAIN = "plain dropping"


def layers(findings: Findings) -> pd.DataFrame:
    """A row a layer of the source. It is empty for a study without one."""
    surveys = (one.result["layers"] for one in findings.outcomes if "layers" in one.result)
    return pd.DataFrame(next(surveys, [])).rename_axis("layer").reset_index()


def table(findings: Findings) -> pd.DataFrame:
    return pd.DataFrame(
        row(entry, point, findings) for point in findings.points for entry in point.entries
    )


def row(entry: Entry, point: Point, findings: Findings) -> dict[str, Any]:
    found = as_columns(point.settings) | {"shape": str(entry.shape), "method": "source"}
    found |= {"parameters": entry.facts["parameters"]}
    found |= _columns("loss", entry.estimate(_a_token(entry, "loss")))
    if made := entry.facts.get("reshaping"):
        found["method"] = made["method"]
        found["plain_dropping"] = made["test"][PLAIN]["loss"]
        found["before_healing"] = made["test"][made["method"]]["loss"]
        if point.reference:
            extra = _a_token(entry, "loss") - _a_token(point.reference, "loss")[0]
            found |= _columns("extra_loss", entry.estimate(extra))
        for name in ("divergence", "agreement"):
            found |= _columns(name, entry.estimate(_a_token(entry, name)))
    costs = findings.token_cost(entry), findings.token_cost(entry, "cache_mb")
    return found | dict(zip(("token_ms", "cache_mb"), costs, strict=True))


def _a_token(entry: Entry, column: str) -> Scores:
    tables = (one.predictions for one in entry.seeds.values())
    return np.stack(
        [as_ratio((t[column] * t.tokens).to_numpy(), t.tokens.to_numpy()) for t in tables]
    )


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.mean, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
