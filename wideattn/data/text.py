"""The user's own labelled texts."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from wideattn.config.schema import DataConfig
from wideattn.console import warn
from wideattn.data import layouts
from wideattn.data.records import Record
from wideattn.data.source import Example, Source
from wideattn.errors import UserError

MOST_CLASSES = 1000
_PLACES_SHOWN = 10


class _Row(NamedTuple):
    split: str
    record: Record
    texts: tuple[str, ...]
    label: str
    group: str | None


def read(config: DataConfig) -> Source:
    """A first pass finds the labels and every bad row, and a second yields the examples."""
    if not config.path:
        raise UserError('The task "text" needs your data: --set data.path=reviews.csv')
    labels = _training_labels(config)
    ids = {label: index for index, label in enumerate(labels)}
    faults: dict[tuple[str, str], list[str]] = defaultdict(list)
    count = 0
    for row in _rows(config):
        if fault := _fault(row, ids):
            faults[fault, row.record.file].append(row.record.place)
        count += not fault
    found = "; ".join(f"{file} has {fault} at {_some(at)}" for (fault, file), at in faults.items())
    if found and config.bad_rows == "refuse":
        raise UserError(f"{found}. Mend them, or leave them out with --set data.bad_rows=skip")
    if found:
        warn(f"left out: {found}")
    left_out = f", without {sum(map(len, faults.values())):,} bad row(s)" if found else ""
    examples = (
        Example(row.split, row.texts, ids[row.label], group=row.group)
        for row in _rows(config)
        if not _fault(row, ids)
    )
    return Source(examples, labels, f"the user's own texts{left_out}", count=count)


def _training_labels(config: DataConfig) -> list[str]:
    counts: Counter[str] = Counter()
    for row in _rows(config):
        if row.split == "train" and row.label and all(row.texts):
            counts[row.label] += 1
        if len(counts) > MOST_CLASSES:
            raise UserError(
                f"{row.record.file} passes the limit of {MOST_CLASSES:,} classes at "
                f'{row.record.place}. Is data.label_column = "{config.label_column}" right?'
            )
    if len(counts) < 2:
        has = [f'one class only: "{label}", in all {n:,} rows' for label, n in counts.items()]
        raise UserError(
            f"The training data in {config.path} has {has[0] if has else 'no labelled text'}. "
            "Two classes or more are needed."
        )
    spellings = Counter(label.casefold() for label in counts)
    if alike := sorted(label for label in counts if spellings[label.casefold()] > 1):
        warn(f"these labels differ only in case, and count as different classes: {alike}")
    return sorted(counts)


def _fault(row: _Row, labels: dict[str, int]) -> str | None:
    if not all(row.texts):
        return "an empty text"
    if not row.label:
        return "a missing label"
    return None if row.label in labels else f'the label "{row.label}", which train lacks,'


def _some(places: list[str]) -> str:
    more = len(places) - _PLACES_SHOWN
    return ", ".join(places[:_PLACES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _rows(config: DataConfig) -> Iterator[_Row]:
    assert config.path
    keys = [key for key in ("text", "pair", "label", "group") if getattr(config, f"{key}_column")]
    file, columns = None, {}
    for split, record in layouts.split_records(config.path, config):
        if record.file != file:
            file, columns = record.file, {key: _column(record, config, key) for key in keys}
        cells = {key: _as_text(record, column) for key, column in columns.items()}
        texts = tuple(cells[key] for key in ("text", "pair") if key in cells)
        yield _Row(split, record, texts, cells["label"], cells.get("group") or None)


def _column(first: Record, config: DataConfig, key: str) -> str:
    wanted = getattr(config, f"{key}_column")
    found = [name for name in first.values if name.strip().casefold() == wanted.strip().casefold()]
    if len(found) == 1 or wanted in found:
        return wanted if wanted in found else found[0]
    problem = "several columns" if found else "no column"
    listed = ", ".join(f'"{name[:60]}"' for name in first.values)
    raise UserError(
        f'{first.file} has {problem} for data.{key}_column = "{wanted}". Columns found: {listed}. '
        "If those are not its header, set data.skip_lines to pass a title, or data.delimiter."
    )


def _as_text(record: Record, column: str) -> str:
    """The same text, whether a format stores a label as 1, 1.0 or "1"."""
    value: Any = record.values.get(column)
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, list | dict):
        raise UserError(f'{record.file}, {record.place}: "{column}" must hold a single value.')
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value.decode() if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text.strip())
