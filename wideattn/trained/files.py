"""What `predict` reads and writes, a chunk at a time."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
from etils import epath

from wideattn.config.data import DataConfig
from wideattn.config.keys import Settings, settings_of, validate
from wideattn.data.readers import records
from wideattn.data.tasks import table_rows
from wideattn.store import storage
from wideattn.system.errors import UserError
from wideattn.trained.run import TrainedRun, chunked

_OF_THE_FORMAT = (*records.FORMAT_OPTIONS, "bad_rows", "group_column")
_OF_READING = ("path", "text_column", "pair_column", "label_column", "unlabelled", *_OF_THE_FORMAT)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def reading(run: TrainedRun, overrides: Settings, new_file: bool) -> DataConfig:
    """A new file keeps the names of the training file's columns, and not its format."""
    allowed = [f"data.{name}" for name in _OF_READING]
    if new_file and "data.path" in overrides:
        raise UserError(
            "data.path is where the run's own data is. Give new data with --file alone."
        )
    if wrong := [key for key in overrides if key not in allowed]:
        raise UserError(
            f"{wrong[0]} cannot be set for a finished run. --set takes {', '.join(allowed)}."
        )
    settings = settings_of(run.study)
    if new_file:
        settings |= {f"data.{name}": getattr(DataConfig(), name) for name in _OF_THE_FORMAT}
        if run.inputs == 2:
            settings["data.pair_column"] = run.study.data.pair_column or "pair"
    return validate(settings | overrides).data


def existing(path: str) -> epath.Path:
    if not (file := storage.path_of(path)).exists():
        raise UserError(f"--file {path} does not exist.")
    return file


def of_arguments(texts: list[str], inputs: int) -> Iterator[tuple[str, ...]]:
    if len(texts) % inputs:
        raise UserError("This run classifies pairs, so give the texts two at a time.")
    if len(texts) == 1 and records.format_of(texts[0]) and os.path.isfile(texts[0]):  # noqa: PTH113
        raise UserError(f"{texts[0]} is a file. To read it, give --file {texts[0]}")
    return zip(*[iter(texts)] * inputs, strict=True)


def of_file(path: str, config: DataConfig, inputs: int) -> Iterator[tuple[str, ...]]:
    """A table's text columns; or of .txt and of "-", standard input, the lines."""
    if path == "-":
        with records.decoded(sys.stdin.buffer, "Standard input", config) as lines:
            yield from table_rows.texts_of_lines(lines, "Standard input", config, inputs)
    else:
        yield from table_rows.texts_of_file(existing(path), config, inputs)


def predictions(
    run: TrainedRun, inputs: Iterable[tuple[str, ...]], form: str, **options: Any
) -> Iterator[str]:
    """The output, in pieces. Its rows are in the order of the inputs. `options` are `predict`'s."""
    names, count = ["text", "pair"][: run.inputs], 0
    for chunk in chunked(inputs):
        # First, since it names a text that pandas would refuse.
        found = run.predict(chunk, **options).round(6)
        table = pd.concat([pd.DataFrame(chunk, columns=names), found], axis=1)
        if form == "csv":
            yield storage.as_csv(table, header=not count)
        elif form == "jsonl":
            yield "".join(_json_line(row, run.labels) for row in table.to_dict("records"))
        else:
            yield _aligned(table, names, max(map(len, ["label", *run.labels])), header=not count)
        count += len(chunk)
    if not count:
        raise UserError("There is nothing to predict: the input has no row.")


def continuation(prompt: str, text: str, form: str) -> str:
    """A model can write any byte, and a terminal would obey a control character."""
    if form == "jsonl":
        return json.dumps({"prompt": prompt, "continuation": text})
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def _json_line(row: dict, labels: list[str]) -> str:
    row["label"] = None if pd.isna(row["label"]) else row["label"]
    row["probabilities"] = {label: row.pop(f"p({label})") for label in labels}
    return json.dumps(row, ensure_ascii=False) + "\n"


def _start_of(text: str) -> str:
    """Its first characters. `repr` shows a control character, which a terminal would obey."""
    return f"{text[:50]!r}..." if len(text) > 50 else repr(text)


def _aligned(table: pd.DataFrame, names: list[str], width: int, header: bool) -> str:
    lines = [f"{'label':{width}}  probability  text"] if header else []
    for row in table.to_dict("records"):
        texts = " ".join(_start_of(row[name]) for name in names)
        label = "" if pd.isna(row["label"]) else repr(row["label"])[1:-1]
        note = f"  ({row['note']})" if row["note"] else ""
        lines.append(f"{label:{width}}  {row['probability']:11.4f}  {texts}{note}")
    return "\n".join(lines) + "\n"
