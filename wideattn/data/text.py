"""The user's own labelled texts."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

from wideattn.config.data import DataConfig
from wideattn.console import warn
from wideattn.data import layouts
from wideattn.data.records import Record
from wideattn.data.source import Example, Source
from wideattn.data.task import Task
from wideattn.errors import UserError

_OPTIONS = (
    *("path", "fit_length", "tokens", "lowercase", "vocabulary"),
    *("text_column", "label_column", "pair_column"),
    *("group_column", "encoding", "delimiter", "quoted", "skip_lines", "bad_rows"),
)
MOST_CLASSES = 1000
_PLACES_SHOWN = 10
# Labels may be any strings, so these only get a warning.
_AS_IF_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none")
SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold half of a cut emoji
_RARE = 3  # too few for each split to get one


class _Row(NamedTuple):
    split: str
    record: Record
    texts: tuple[str, ...]
    label: str
    group: str | None


def read(config: DataConfig, labels: list[str] | None = None) -> Source:
    """A first pass finds the labels, unless given, and every bad row. Then come the examples."""
    if not config.path:
        raise UserError('The task "text" needs your data: --set data.path=reviews.csv')
    labels = labels or _training_labels(config)
    ids = {label: index for index, label in enumerate(labels)}
    faults: dict[tuple[str, str], list[str]] = defaultdict(list)
    count = 0
    for row in _rows(config):
        if fault := _fault(row, ids):
            faults[fault, row.record.file].append(row.record.place)
        count += not fault
    found = "; ".join(f"{file} has {fault} at {_some(at)}" for (fault, file), at in faults.items())
    if any("train lacks" in fault for fault, _ in faults):
        found += f". The labels of train are {_some(labels)}"
    if found and config.bad_rows == "refuse":
        raise UserError(f"{found}. Mend the rows, or leave them out with --set data.bad_rows=skip")
    if found:
        warn(f"left out: {found}")
    left_out = f", without {sum(map(len, faults.values())):,} bad row(s)" if found else ""
    examples = (
        Example(row.split, row.texts, ids[row.label], group=row.group, place=row.record.number)
        for row in _rows(config)
        if not _fault(row, ids)
    )
    return Source(examples, labels, f"the user's own texts{left_out}", size=count)


def _training_labels(config: DataConfig) -> list[str]:
    counts: Counter[str] = Counter()
    first: dict[str, str] = {}
    for row in _rows(config):
        if row.split == "train" and not _fault(row, [row.label]):
            counts[row.label] += 1
            first.setdefault(row.label, row.record.place)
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
    spellings = Counter(map(_essence, counts))
    if alike := sorted(label for label in counts if spellings[_essence(label)] > 1):
        warn(f"these labels look alike, and count as different classes: {alike}")
    for label, count in counts.items():
        if label.casefold() in _AS_IF_MISSING or count < _RARE:
            warn(f'"{label}" counts as a class, with {count:,} row(s) from {first[label]} on')
    return sorted(counts)


def _essence(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".0").rstrip(".")


def _fault(row: _Row, labels: Container[str]) -> str | None:
    if all(
        name.casefold() == str(v).strip("\ufeff ").casefold()
        for name, v in row.record.values.items()
    ):
        return "the header again"
    if any(SURROGATE.search(text) for text in (*row.texts, row.label)):
        return "half of a character"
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
            file, columns = record.file, {key: column_for(record, config, key) for key in keys}
        cells = {key: as_text(record, column) for key, column in columns.items()}
        texts = tuple(cells[key] for key in ("text", "pair") if key in cells)
        yield _Row(split, record, texts, cells["label"], cells.get("group") or None)


def column_for(first: Record, config: DataConfig, key: str) -> str:
    wanted = getattr(config, f"{key}_column")
    found = [name for name in first.values if name.strip().casefold() == wanted.strip().casefold()]
    if len(found) == 1 or wanted in found:
        return wanted if wanted in found else found[0]
    problem = "several columns" if found else "no column"
    listed = ", ".join(f'"{name[:60]}"' for name in first.values)
    raise UserError(
        f'{first.file} has, at {first.place}, {problem} for data.{key}_column = "{wanted}". '
        f"Columns found: {listed}. Choose one with --set data.{key}_column=NAME. "
        "If those are not its header, set data.skip_lines to pass a title, or data.delimiter."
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


TASK = Task(read, None, "unavailable", _OPTIONS, text="chosen", clean=cleaned)
