"""The numbers of the tests and probes, unrounded."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from wideattn.results import records
from wideattn.results.statistics import Estimate
from wideattn.results.tests.measures import COPYING, Group, probes_of
from wideattn.results.tests.verdicts import Row
from wideattn.store.scored import Scored

NAMES = ("tests", "items", "copying", "context")
_OWN = ["test", "shape", "family", "unit", "items", "in_train", "chance"]
_OWN += ["score", "score_low", "score_high", "log_probability", "normalised"]


def tables(rows: Sequence[Row], scored: Scored) -> dict[str, pd.DataFrame]:
    """By name, those that have a row."""
    copying = [row for row in rows if row.measure.metric == COPYING]
    tests = [row for row in rows if row.measure.metric != COPYING]
    found = _summary(tests), _items(tests), _summary(copying), by_position(rows, scored)
    return {name: table for name, table in zip(NAMES, found, strict=True) if len(table)}


def _summary(rows: Sequence[Row]) -> pd.DataFrame:
    entries = [row.contender.entry for row in rows if row.contender.entry]
    swept = dict.fromkeys(key for entry in entries for key in entry.run.point)
    columns = dict.fromkeys([*_OWN, *records.difference_columns(swept), "group"])
    table = pd.DataFrame(map(_as_record, rows), columns=list(columns))
    return table.astype(dict.fromkeys(("in_train", "steps", "reference_steps"), "Int64"))


def _as_record(row: Row) -> dict[str, Any]:
    measure, name = row.measure, row.contender.name
    difference = row.difference or Estimate(np.nan, np.nan, np.nan)
    record = records.difference_row(row.comparison, row.reference.name) if row.comparison else {}
    low, high = row.score.low, row.score.high
    if measure.metric == "accuracy":  # a symmetric interval can pass what is possible
        low, high = np.clip([low, high], 0, 1)
    return record | {
        "test": measure.test,
        "shape": name,
        "group": measure.group.label,
        "family": measure.family,
        "unit": measure.unit,
        "items": len(next(iter(measure.scores[name].values()))),
        "in_train": measure.in_train,
        "chance": None if measure.chance is None else measure.chance.mean(),
        "metric": measure.metric,
        "score": row.score.mean,
        "score_low": low,
        "score_high": high,
        **{column: np.mean(list(of[name].values())) for column, of in measure.others.items()},
        "difference": difference.mean,
        "low": difference.low,
        "high": difference.high,
        "verdict": row.verdict,
        "reference": row.reference.name,
        "seeds": row.seeds,
    }


def _items(rows: Sequence[Row]) -> pd.DataFrame:
    each = [
        pd.DataFrame(
            {
                "run": contender.models[seed].name,
                "test": measure.test,
                "item": measure.items,
                "correct": correct.astype(bool),
                "log_probability": measure.others["log_probability"][contender.name][seed],
            }
        )
        for measure, contender, *_ in rows
        if measure.items is not None
        for seed, correct in measure.scores[contender.name].items()
    ]
    return pd.concat(each, ignore_index=True) if each else pd.DataFrame()


def by_position(rows: Sequence[Row], scored: Scored) -> pd.DataFrame:
    """A row a shape and span of positions, named by its last, with the mean loss over the seeds."""

    def of(group: Group, row: Row) -> pd.DataFrame:
        seeds = [one["loss_by_position"] for one in probes_of(row.contender, scored).values()]
        means = pd.DataFrame(seeds).mean()
        own = {"position": means.index.astype(int), "loss": means.to_numpy()}
        return pd.DataFrame({"shape": row.contender.name, "group": group.label} | own)

    each = [of(row.measure.group, row) for row in rows if row.measure.metric == COPYING]
    return pd.concat(each, ignore_index=True) if each else pd.DataFrame()
