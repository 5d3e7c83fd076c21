"""The rows of a user's table as texts, a label and a group, and what is wrong with one."""

import itertools
import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from typing import IO, Any, NamedTuple

from etils import epath

from wideattn.config.data import DataConfig
from wideattn.data.readers import layouts, records
from wideattn.data.readers.records import Record
from wideattn.data.tasks.labels import DECLARE, canonical, whole
from wideattn.system.console import some, warn
from wideattn.system.errors import UserError

NO_LABEL = "a missing label"
SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold half of a cut emoji


class Row(NamedTuple):
    split: str
    record: Record
    texts: tuple[str, ...]
    label: str | None
    """None if it is declared to have none."""
    group: str | None
    class_names: Sequence[str]


def fault_of(row: Row, labels: Container[str]) -> str | None:
    if all(
        name.casefold() == str(v).strip("\ufeff ").casefold()
        for name, v in row.record.values.items()
    ):
        return "the header again"
    if any(SURROGATE.search(text) for text in (*row.texts, row.label or "")):
        return "half of a character"
    if not all(row.texts):
        return "an empty text"
    if not row.label:
        return NO_LABEL
    return None if row.label in labels else f'the label "{row.label}", which train lacks,'


def rows_of(config: DataConfig) -> Iterator[Row]:
    assert config.path
    keys = [key for key in ("text", "pair", "label", "group") if getattr(config, f"{key}_column")]
    file, columns = None, {}
    for split, record in layouts.split_records(config.path, config):
        if record.file != file:
            file, columns = record.file, _columns(record, config, keys, split)
        if isinstance(several := record.values.get(columns["label"]), list):
            joined = (config.label_separator or ",").join(map(str, several))
            record = record._replace(values={**record.values, columns["label"]: joined})
        cells = {key: as_text(record, column) for key, column in columns.items()}
        texts = tuple(cells[key] for key in ("text", "pair") if key in cells)
        names = () if config.labels_as_text else record.class_names.get(columns["label"], ())
        label = _label(cells["label"], names, config)
        yield Row(split, record, texts, label, cells.get("group") or None, names)


def _columns(first: Record, config: DataConfig, keys: list[str], split: str) -> dict[str, str]:
    """A competition's test file has no label column, and reads as if its labels were empty."""
    columns = {key: column_for(first, config, key) for key in keys if key != "label"}
    try:
        return columns | {"label": column_for(first, config, "label")}
    except UserError as error:
        if split == "train":
            raise
        if not config.unlabelled:
            raise UserError(f"{error} If its labels are hidden, --set {DECLARE}") from None
        warn(f"{first.file} counts as unlabelled. Its columns are {some(list(first.values))}")
        return columns | {"label": config.label_column}


def _label(cell: str, names: Sequence[str], config: DataConfig) -> str | None:
    name = cleaned(names[int(cell)]) if cell.isdecimal() and int(cell) < len(names) else cell
    if config.unlabelled and (not cell or {cell, whole(cell), name} & set(config.unlabelled)):
        return None
    return canonical(name, config)


def column_for(first: Record, config: DataConfig, key: str) -> str:
    wanted = getattr(config, f"{key}_column")
    found = [name for name in first.values if name.strip().casefold() == wanted.strip().casefold()]
    if len(found) == 1 or wanted in found:
        return wanted if wanted in found else found[0]
    problem = "several columns" if found else "no column"
    listed = ", ".join(f'"{name[:60]}"' for name in first.values)
    if list(config.columns) == list(first.values) and not found:
        raise UserError(
            f'data.columns has no "{wanted}", which data.{key}_column asks for. It has {listed}.'
        )
    if not found and any(len(name.split()) > 4 or name.isdecimal() for name in first.values):
        raise UserError(
            f"{first.file} seems to have no header: it begins {listed}. Name its columns in order, "
            "as in --set data.columns=[text,label]. If that is a title, set data.skip_lines; if "
            f"it is the header, set data.{key}_column."
        )
    raise UserError(
        f'{first.file} has, at {first.place}, {problem} for data.{key}_column = "{wanted}". '
        f"Columns found: {listed}. Choose one with --set data.{key}_column=NAME. "
        "If those are not its header, set data.columns to name them, data.skip_lines to pass a "
        "title, or data.delimiter."
    )


def as_text(record: Record, column: str) -> str:
    """The same text, whether a format stores a label as 1, 1.0 or "1"."""
    value: Any = record.values.get(column)
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, list | dict):
        raise UserError(f'{record.file}, {record.place}: "{column}" must hold a single value.')
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return cleaned(value.decode() if isinstance(value, bytes) else str(value))


def cleaned(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def texts_of_file(file: epath.Path, config: DataConfig, inputs: int) -> Iterator[tuple[str, ...]]:
    """A table's text columns, or the lines of a .txt file. `inputs` is 2 for pairs."""
    if file.is_dir():
        raise UserError(f"{file} is a folder. Give a table, or a .txt file with a text a line.")
    if not config.columns and (records.format_of(file.name) == ".txt" or not file.suffix):
        with records.opened(file, config) as lines:
            yield from texts_of_lines(lines, str(file), config, inputs)
        return
    for record in records.read(file, config):
        columns = (column_for(record, config, key) for key in ("text", "pair")[:inputs])
        yield tuple(as_text(record, column) for column in columns)


def texts_of_lines(
    lines: IO[str], name: str, config: DataConfig, inputs: int
) -> Iterator[tuple[str, ...]]:
    for number, line in itertools.islice(enumerate(lines, 1), config.skip_lines, None):
        texts = line.removesuffix("\n").split("\t", -1 if inputs == 2 else 0)
        if len(texts) != inputs:
            raise UserError(f"{name}, line {number}: expected two texts, with one tab between.")
        yield tuple(texts)
