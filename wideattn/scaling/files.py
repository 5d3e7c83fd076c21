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
_NO_NUMBER = ("", "none", "null", "nan", "na", "n/a", "#n/a", "-", "0", "diverged", "failed")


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
    table = pd.concat([_losses_in(path, notes) for path in paths], ignore_index=True)
    table = _at_the_best_rates(table, notes)
    if (has_none := ~np.isfinite(table.loss)).all():
        raise UserError("No row has a loss.")
    if has_none.any():
        notes.append(
            f"Left out, as runs without a loss: {some(list(table.place[has_none]), most=12)}."
        )
    table = table[~has_none].reset_index(drop=True)
    if "flops" in table and table.flops.isna().any():
        notes.append("Some rows have no flops, so 6 × parameters × tokens stands in for all.")
        table = table.drop(columns="flops")
    check_one_source(table)
    columns.check(table)
    return Losses(completed(table), notes)


def to_predict(file: epath.Path, data: pd.DataFrame) -> pd.DataFrame:
    """The rows, by their places in the file. They must be of the same kind as the `data`."""
    if not file.is_file():
        raise UserError(f"{file} is not a file.")
    rows = _with_numbers(_cells(file, OF_A_MODEL), OF_A_MODEL, ["loss"])
    columns.check_parameters(rows.assign(place=rows.index), data)
    return rows.astype({name: "int64" for name in OF_A_MODEL if rows[name].max() < 2**63})


def _losses_in(file: epath.Path, notes: list[str]) -> pd.DataFrame:
    """The rows, without any that sums up the others."""
    cells = _cells(file, (*OF_A_MODEL, "loss"))
    labels = cells[list({cells.columns[0], "model"} & {*cells.columns})]
    is_labelled = labels.map(lambda cell: bool(_SUMMARY.fullmatch(str(cell)))).any(axis=1)
    if is_labelled.all():
        raise UserError(f"{file} has only totals.")
    table = _with_numbers(cells[~is_labelled], _COUNTS, ["loss", _RATE])
    shapes = table[["width", "layers"]]
    is_sum = (2 * shapes == shapes.sum()).all(axis=1) & (len(table) > 2)
    if totals := [*cells.index[is_labelled], *table.index[is_sum]]:
        notes.append(f"Left out, as a row of totals: {'; '.join(totals)}.")
    table = table.assign(place=table.index)[~is_sum]
    columns.check_units(table)
    return table


def _cells(file: epath.Path, needed: Sequence[str]) -> pd.DataFrame:
    """The rows by their places, with known columns in any letter case."""
    rows = {}
    for record in records.read(file, DataConfig()):
        row = {_NAMES.get(name.strip().casefold(), name): x for name, x in record.values.items()}
        if lacking := [name for name in needed if name not in row]:
            raise UserError(
                f"{file} has no column {some(lacking)}. It has {some(list(row))}, and needs "
                f"{', '.join(needed)}."
            )
        rows[f"{file.name}, {record.place}"] = row
    if not rows:
        raise UserError(f"{file} has no row.")
    return pd.DataFrame(list(rows.values()), list(rows), dtype=object)


def _with_numbers(
    cells: pd.DataFrame, counts: Sequence[str], fractions: Sequence[str]
) -> pd.DataFrame:
    """With numbers in those of these columns that it has. Only a model's own must be filled."""
    mark = numbers.decimal_mark(cells.get("loss", []), cells.filter(counts).to_numpy().ravel())

    def number(cell: Any, column: str, place: Any) -> float:
        if column not in OF_A_MODEL and str(cell).strip().casefold() in _NO_NUMBER:
            return math.nan
        try:
            value = numbers.count(cell, mark) if column in counts else numbers.fraction(cell)
        except ValueError:
            value = math.nan
        if column in counts and not 1 <= value < math.inf:
            wanted = "the whole count with no unit, such as 1500000 or 1.5e6"
        elif not value > 0:
            wanted = "a positive number, such as 3.25"
        else:
            return value
        raise UserError(f"{place}: {column} is {show(cell)}. It must be {wanted}.")

    present = cells.filter([*counts, *fractions]).items()
    return cells.assign(
        **{str(name): [number(x, str(name), at) for at, x in own.items()] for name, own in present}
    )


def _at_the_best_rates(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Of each model and budget, the rows of the rate whose mean loss is lowest."""
    if _RATE not in table:
        return table
    budget = (50 * np.log(table.tokens)).round()  # runs seldom end on the very same token
    alike, rate = [table.width, table.layers, budget], table[_RATE]
    mean = table.loss.groupby([*alike, rate], dropna=False).transform("mean").fillna(math.inf)
    is_best = mean == mean.groupby(alike).transform("min")
    if is_best.all():
        return table
    notes.append(f"Each model counts at its best learning rate, in {is_best.sum()} of the rows.")
    low, high = (rate.groupby(alike).transform(end) for end in ("min", "max"))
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
