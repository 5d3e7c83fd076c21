"""The losses that a law is fitted to, from studies or from CSV files."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from etils import epath

from wideattn.config.data import DataConfig
from wideattn.config.keys import show
from wideattn.config.schema import Study
from wideattn.config.sweep import identity
from wideattn.data.readers import records
from wideattn.results import findings, ladder
from wideattn.results.entries import Entry, Outcome
from wideattn.results.records import size_of
from wideattn.store import storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system.console import some, warn
from wideattn.system.errors import UserError

OF_A_MODEL = ("width", "layers", "parameters", "tokens")
_OF_THE_SOURCE = ("test_set", "tokeniser")
_FEWEST = 5000  # parameters or tokens; less must be in some unit
# Settings that a ladder may change from rung to rung. Any other makes another recipe.
_OF_A_RUNG = (
    *("hold", "width_multiple", "model.width", "model.mlp_dim", "model.classifier_dim"),
    *("train.steps", "train.epochs", "train.tokens", "train.learning_rate", "train.warmup"),
    *("train.batch", "train.eval_every"),
)


class Losses(NamedTuple):
    table: pd.DataFrame
    """A row a loss: `OF_A_MODEL`, loss, model, size, and flops if every row has them."""
    recipe: Study | None = None
    """The settings of the largest run, if the losses are from studies."""


def read(sources: Sequence[str]) -> Losses:
    paths = list(dict.fromkeys(storage.absolute(storage.path_of(one)) for one in sources))
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f"{missing[0]} does not exist.")
    folders = [path for path in paths if path.is_dir()]
    if folders and len(folders) < len(paths):
        raise UserError(
            "Give studies or CSV files, not both: nothing says that a file's losses are from the "
            "studies' test set and tokeniser. If they are, add them to a copy of fit.csv."
        )
    if folders:
        return _of_studies(list(map(StudyFolder, folders)))
    table = pd.concat([read_file(path, (*OF_A_MODEL, "loss")) for path in paths], ignore_index=True)
    return Losses(_completed(table))


def read_file(file: epath.Path, needed: Sequence[str]) -> pd.DataFrame:
    """A table whose `needed` columns, in any letter case, are positive numbers."""
    if not file.is_file():
        raise UserError(f"{file} is not a file.")
    rows, known = [], (*OF_A_MODEL, "loss", "flops", "model", *_OF_THE_SOURCE)
    for record in records.read(file, DataConfig()):
        named = ((name.strip().casefold(), name, value) for name, value in record.values.items())
        row = {low if low in known else name: value for low, name, value in named}
        if lacking := [name for name in needed if name not in row]:
            raise UserError(
                f"{file} has no column {some(lacking)}. It has {some(list(row))}, and needs "
                f"{', '.join(needed)}."
            )
        numbers = [*needed, *(["flops"] if row.get("flops") and "loss" in needed else [])]
        rows.append(row | {name: _number(row[name], name, record) for name in numbers})
    if not rows:
        raise UserError(f"{file} has no row.")
    return pd.DataFrame(rows)


def _number(cell: Any, column: str, record: records.Record) -> float:
    try:
        value = float(cell)
    except (TypeError, ValueError):
        value = math.nan
    if not 0 < value < math.inf or (column != "loss" and value < 1):
        raise UserError(
            f"{record.file}, {record.place}: {column} is {show(cell)}. It must be a positive "
            "number with no unit or separator, such as 3.25, 1500000 or 1.5e6."
        )
    if column in ("parameters", "tokens") and value < _FEWEST:
        raise UserError(f"{record.file}, {record.place}: give {column} whole, not in millions.")
    return value


def check_one_source(table: pd.DataFrame) -> None:
    for column in table.columns.intersection(_OF_THE_SOURCE):
        if table[column].replace("", None).nunique() > 1:
            raise UserError(f"The losses are of more than one {column}, and cannot be compared.")


def _completed(table: pd.DataFrame) -> pd.DataFrame:
    check_one_source(table)
    shapes = table.width.map("{:g}".format) + "/" + table.layers.map("{:g}".format)
    # With the shape, since a name may be that of a whole family.
    names = table.model.fillna("").astype(str) + " " + shapes if "model" in table else shapes
    kept = table.filter([*OF_A_MODEL, "loss", *_OF_THE_SOURCE])
    found = kept.assign(model=names, size=table.parameters)
    if "flops" not in table:
        return found
    flops = pd.to_numeric(table.flops, errors="coerce")
    if flops.isna().any():
        warn("some rows have no flops, so 6 × parameters × tokens stands in for all")
        return found
    return found.assign(flops=flops)


def _of_studies(folders: Sequence[StudyFolder]) -> Losses:
    """Each shape's runs at the learning rate that validation chose for it."""
    entries: list[Entry] = []
    for folder in folders:
        found = findings.read(folder)
        if found.study.compare.metric != "bits_per_byte":
            raise UserError(f"{folder.path} is not a study of language models, which a law is for.")
        if left_out := [*found.unfinished, *(o.run.name for o in found.outcomes if not o.done)]:
            warn(f"left out of {folder.path}, as unfinished or failed: {some(left_out, most=6)}")
        if found.left_out:
            warn(f"left out, as {folder.path} no longer lists them: {some(found.left_out, most=6)}")
        for warning in found.rates_at_an_edge:
            warn(warning)
        entries += found.entries
    if not entries:
        raise UserError("Every run has failed.")
    _check_alike([outcome for entry in entries for outcome in entry.seeds.values()])
    outcomes = [outcome for entry in _best_trained(entries) for outcome in entry.seeds.values()]
    rows = [
        size_of(one)
        | {"parameters": one.result["parameters"], "loss": one.result["test_loss"]}
        | {"model": f"{one.run.shape}, width {one.run.study.model.width}"}
        | {"size": one.run.point.get("parameters") or _held(one)}
        for one in outcomes
    ]
    largest = max(outcomes, key=lambda one: size_of(one)["flops"])
    return Losses(pd.DataFrame(rows), largest.run.study)


def _held(outcome: Outcome) -> int:
    return outcome.result["parameters" if outcome.run.study.hold == "total" else "block_weights"]


def _best_trained(entries: Sequence[Entry]) -> list[Entry]:
    """Where one model and budget was trained in several ways, those of the best on validation."""
    by_model: dict[tuple, list[Entry]] = {}
    for entry in entries:
        size = size_of(entry.best_on_validation)
        key = entry.shape, size["width"], round(math.log(size["tokens"]), 2)
        by_model.setdefault(key, []).append(entry)
    kept = []
    for own in by_model.values():
        best = max(own, key=lambda entry: entry.merit).run.study.train
        kept += [entry for entry in own if entry.run.study.train == best]
    return kept


def _check_alike(outcomes: Sequence[Outcome]) -> None:
    first = outcomes[0]
    cards, recipe = [one.record["data"] for one in outcomes], identity(first.run.study)
    for one, card in zip(outcomes, cards, strict=True):
        both = f"{first.folder.path} and {one.folder.path}"
        if card.get("tokeniser") != cards[0].get("tokeniser"):
            raise UserError(f"{both} have different tokenisers, so their losses are not alike.")
        if card["scored"] != cards[0]["scored"]:
            raise UserError(f"{both} have different test sets, so their losses are not alike.")
        if card["examples"]["train"] != cards[0]["examples"]["train"]:
            raise UserError(
                f"{both} were trained on different data, so their losses are not alike."
            )
        for key, value in identity(one.run.study).items():
            if not key.startswith("data.") and key not in _OF_A_RUNG and value != recipe.get(key):
                raise UserError(
                    f"{both} differ in {key}, and a law is of one recipe. Give studies that differ "
                    "only in size, shape, budget, batch and learning rate. If a study sweeps it, "
                    f"run its `compare` again with one value: --set 'sweep.{key}=[{show(value)}]'"
                )
    passes = max(
        one.result["steps"] * one.run.study.train.batch / card["examples"]["train"]
        for one, card in zip(outcomes, cards, strict=True)
    )
    if passes > ladder.MOST_PASSES:
        warn(f"a run made {passes:.0f} passes over its text, and the law takes every token as new")
