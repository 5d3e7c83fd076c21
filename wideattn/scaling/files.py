"""The losses in studies' folders or in users' tables, and the rows that are to be predicted."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from wideattn.config.data import DataConfig
from wideattn.config.keys import show
from wideattn.data.readers import records
from wideattn.results import findings
from wideattn.results.law.losses import Losses, of_studies
from wideattn.scaling import columns, numbers
from wideattn.store import storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system.console import some
from wideattn.system.errors import UserError

OF_A_MODEL = ("width", "layers", "parameters", "tokens")
_OF_THE_SOURCE, _RATE = ("test_set", "tokeniser"), "learning_rate"
_COUNTS = (*OF_A_MODEL, "flops")
_NAMES = {name: name for name in (*_COUNTS, "loss", _RATE, "model", *_OF_THE_SOURCE)}
_NAMES |= {"lr": _RATE, "learning rate": _RATE}
_SUMMARY = re.compile(r"\s*(grand |sub)?(totals?|sum|mean|average):?\s*", re.IGNORECASE)
_NO_NUMBER = ("", "none", "null", "nan", "na", "n/a", "#n/a", "-")


def read(sources: Sequence[str]) -> Losses:
    given = {storage.absolute(path): path for path in map(storage.path_of, sources)}
    paths = list(given.values())
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f"{missing[0]} does not exist.")
    folders = [path for path in paths if path.is_dir()]
    if folders and len(folders) < len(paths):
        raise UserError(
            "Give studies or CSV files, not both: nothing says that a file's losses are from the "
            "studies' test set and tokeniser. If they are, add them to a copy of fit.csv."
        )
    if folders:
        return of_studies([findings.read(StudyFolder(folder)) for folder in folders])

    notes: list[str] = []
    tables = [_read(path, (*OF_A_MODEL, "loss"), notes) for path in paths]
    table = pd.concat(tables, ignore_index=True)
    if (has_none := ~np.isfinite(table.loss)).any():
        notes.append(f"Left out, as runs without a loss: {'; '.join(table.place[has_none])}.")
    if has_none.all():
        raise UserError("No row has a loss.")
    table = _at_the_best_rates(table[~has_none], notes).reset_index(drop=True)
    if "flops" in table and table.flops.isna().any():
        notes.append("Some rows have no flops, so 6 × parameters × tokens stands in for all.")
        table = table.drop(columns="flops")
    check_one_source(table)
    columns.check(table)
    return Losses(completed(table), notes)


def to_predict(file: epath.Path, notes: list[str]) -> pd.DataFrame:
    if not file.is_file():
        raise UserError(f"{file} is not a file.")
    table = _read(file, OF_A_MODEL, notes)
    columns.check_each_row(table)
    return table.drop(columns="place").reset_index(drop=True)


def _read(file: epath.Path, needed: Sequence[str], notes: list[str]) -> pd.DataFrame:
    """The rows, with known columns in any letter case, and without any that sums up the others."""
    rows, summaries = [], []
    for record in records.read(file, DataConfig()):
        row = {_NAMES.get(name.strip().casefold(), name): x for name, x in record.values.items()}
        if lacking := [name for name in needed if name not in row]:
            raise UserError(
                f"{file} has no column {some(lacking)}. It has {some(list(row))}, and needs "
                f"{', '.join(needed)}."
            )
        place = f"{file.name}, {record.place}"
        if _SUMMARY.fullmatch(str(next(iter(row.values())))) or _SUMMARY.fullmatch(
            str(row.get("model"))
        ):
            summaries.append(place)
        else:
            rows.append(row | {"place": place})
    if not rows:
        raise UserError(f"{file} has no row.")
    table = _with_numbers(pd.DataFrame(rows, dtype=object), needed)
    shapes = table[["width", "layers"]]
    is_total = (2 * shapes == shapes.sum()).all(axis=1) & (len(table) > 2) & ("loss" in needed)
    if summaries := [*summaries, *table.place[is_total]]:
        notes.append(f"Left out, as a row of totals: {'; '.join(summaries)}.")
    return table[~is_total]


def _with_numbers(table: pd.DataFrame, needed: Sequence[str]) -> pd.DataFrame:
    counts = table.columns.intersection(_COUNTS if "loss" in needed else OF_A_MODEL)
    mark = numbers.decimal_mark(table.get("loss", []), table[counts].to_numpy().ravel())

    def number(cell: Any, column: str, place: str) -> float:
        if column not in OF_A_MODEL and str(cell).strip().casefold() in _NO_NUMBER:
            return math.nan
        try:
            value = numbers.count(cell, mark) if column in counts else numbers.fraction(cell)
        except ValueError:
            value = math.nan
        if not (1 <= value < math.inf if column in counts else value > 0):
            raise UserError(
                f"{place}: {column} is {show(cell)}. It must be a positive number with no unit, "
                "such as 3.25, 1500000 or 1.5e6."
            )
        return value

    fractions = table.columns.intersection(["loss", _RATE] if "loss" in needed else ["loss"])
    for name in (*counts, *fractions):
        table[name] = [number(x, name, at) for x, at in zip(table[name], table.place, strict=True)]
    return table


def _at_the_best_rates(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Of each model and budget, the rows of the rate whose mean loss is lowest."""
    if _RATE not in table:
        return table
    mean = table.groupby([*OF_A_MODEL, _RATE], dropna=False).loss.transform("mean")
    alike = table.assign(mean=mean).groupby(list(OF_A_MODEL))
    is_best, rates = mean == alike["mean"].transform("min"), alike[_RATE]
    if is_best.all():
        return table
    notes.append(f"Each model counts at its best learning rate, in {is_best.sum()} of the rows.")
    low, high, rate = rates.transform("min"), rates.transform("max"), table[_RATE]
    if at_an_edge := list(table.place[is_best & (low < high) & ((rate == low) | (rate == high))]):
        notes.append(
            f"In {len(at_an_edge)} of those, the best rate is the lowest or the highest that was "
            f"tried, so a better one may be missing: {some(at_an_edge, most=3)}."
        )
    return table[is_best]


def check_one_source(table: pd.DataFrame) -> None:
    for column in table.columns.intersection(_OF_THE_SOURCE):
        if table[column].replace("", None).nunique() > 1:
            raise UserError(f"The losses are of more than one {column}, and cannot be compared.")


def completed(table: pd.DataFrame) -> pd.DataFrame:
    shapes = table.width.map("{:g}".format) + "/" + table.layers.map("{:g}".format)
    # With the shape, since a name may be that of a whole family.
    names = table.model.fillna("").astype(str) + " " + shapes if "model" in table else shapes
    kept = table.filter([*_COUNTS, "loss", "place", *_OF_THE_SOURCE])
    return kept.assign(model=names, size=table.parameters)
