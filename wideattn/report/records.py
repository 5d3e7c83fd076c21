"""results.csv and comparison.csv: the numbers behind a report, unrounded."""

from typing import Any

import pandas as pd

from wideattn.config.sweep import Run
from wideattn.report.findings import Findings, Outcome

_OF_A_RESULT = (
    *("status", "parameters", "validation_accuracy", "test_accuracy", "test_examples"),
    *("validation_balanced_accuracy", "test_balanced_accuracy", "test_loss", "best_step"),
    *("kernel", "reason"),
)


def _names(run: Run) -> dict[str, Any]:
    study = run.study
    return {"task": study.data.task, "attention": study.model.attention, "shape": str(run.shape)}


def results(outcomes: list[Outcome]) -> pd.DataFrame:
    in_bits = any(one.run.study.compare.metric == "bits_per_byte" for one in outcomes)
    columns = (*_OF_A_RESULT, *("validation_bits_per_byte", "test_bits_per_byte") * in_bits)
    rows = [
        {"run": one.run.name, **_names(one.run), "seed": one.run.seed}
        | {column: one.result.get(column) for column in columns}
        | {"width": one.run.study.model.width}
        | one.run.point
        for one in outcomes
    ]
    fractions = dict.fromkeys(
        [name for name in columns if name.endswith(("accuracy", "loss", "byte"))], float
    )
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["run", *_OF_A_RESULT])
    return table.astype(fractions | {"test_examples": "Int64", "best_step": "Int64"})


def comparison(findings: Findings) -> pd.DataFrame:
    rows = [
        _names(one.entry.run)
        | {"metric": findings.study.compare.metric}
        | one.entry.run.point
        | {
            "difference": one.difference.mean,
            "low": one.difference.low,
            "high": one.difference.high,
            "verdict": one.verdict,
            "reference": str(findings.study.reference),
            "seeds": one.seeds,
        }
        for point in findings.points
        for one in point.comparisons
    ]
    header = ["task", "attention", "shape", "metric", *findings.study.sweep]
    judged = ["difference", "low", "high", "verdict", "reference", "seeds"]
    return pd.DataFrame(rows, columns=header + judged)
