"""The user's own labelled texts."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple

from wideattn.config.data import DataConfig
from wideattn.data.readers import layouts
from wideattn.data.readers.records import FORMAT_OPTIONS, Record
from wideattn.data.source import SPLITS, Example, Source
from wideattn.data.task import Task
from wideattn.data.tasks.labels import (
    DECLARE,
    NONE,
    canonical,
    check_are_classes,
    in_order,
    warn_of_slips,
    whole,
)
from wideattn.system.console import some, warn
from wideattn.system.errors import UserError

_OPTIONS = (
    *("path", "fit_length", "tokens", "lowercase", "vocabulary"),
    *("text_column", "label_column", "pair_column", "group_column"),
    *("unlabelled", "label_separator", "bad_rows", *FORMAT_OPTIONS),
)
_NO_LABEL = "a missing label"
MOST_CLASSES = 1000
SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can hold half of a cut emoji


class _Row(NamedTuple):
    split: str
    record: Record
    texts: tuple[str, ...]
    label: str | None
    """None if it is declared to have none."""
    group: str | None
    class_names: Sequence[str]


def read(config: DataConfig, labels: list[str] | None = None) -> Source:
    """A first pass finds the labels, unless given, and every bad row. Then come the examples."""
    if not config.path:
        raise UserError('The task "text" needs your data: --set data.path=reviews.csv')
    labels = labels or _training_labels(config)
    ids = {label: index for index, label in enumerate(labels)}
    faults: dict[tuple[str, str], list[str]] = defaultdict(list)
    count, unlabelled, labelled = 0, Counter[str](), Counter[str]()
    for row in _rows(config):
        if row.label is None:
            unlabelled[row.split] += 1
            continue
        if fault := _fault(row, ids):
            faults[fault, row.record.file].append(row.record.place)
        count += not fault
        labelled[row.split] += whole(row.label) not in ("", NONE) or not fault
    _check_splits_have_labels(config, labelled, unlabelled)
    found = "; ".join(f"{file} has {fault} at {some(at)}" for (fault, file), at in faults.items())
    if any("train lacks" in fault for fault, _ in faults):
        found += f". The labels of train are {some(labels)}"
    if any(fault == _NO_LABEL for fault, _ in faults) and config.bad_rows == "refuse":
        found += ". To keep rows without a label for a teacher, --set data.unlabelled=unlabelled"
    if found and config.bad_rows == "refuse":
        raise UserError(f"{found}. Mend the rows, or leave them out with --set data.bad_rows=skip")
    if found:
        warn(f"left out: {found}")
    without = [f"{sum(map(len, faults.values())):,} bad row(s)"] if found else []
    if unlabelled:
        without.append(f"{unlabelled.total():,} unlabelled row(s)")
    examples = (
        Example(row.split, row.texts, ids[row.label], group=row.group, place=row.record.number)
        for row in _rows(config)
        if row.label is not None and not _fault(row, ids)
    )
    left_out = f", without {' and '.join(without)}" if without else ""
    return Source(examples, labels, f"the user's own texts{left_out}", size=count)


def unlabelled(
    config: DataConfig, is_held_out: Callable[[Sequence[str]], bool]
) -> Iterator[Sequence[str]]:
    """The texts of the training rows that have no label, but for those of a held-out group."""
    grouped = (row for row in _rows(config) if row.group and row.label is not None)
    groups = {row.group for row in grouped if is_held_out(row.texts)} if config.group_column else ()
    bad = []
    for row in _rows(config):
        if row.split != "train" or row.label is not None or row.group in groups:
            continue
        if all(row.texts) and not any(map(SURROGATE.search, row.texts)):
            yield row.texts
        else:
            bad.append(f"{row.record.place} of {row.record.file}")
    if bad:
        warn(f"left out: unlabelled rows with an empty text or half of a character, at {some(bad)}")


def _check_splits_have_labels(
    config: DataConfig, labelled: Counter[str], unlabelled: Counter[str]
) -> None:
    """Benchmarks such as GLUE publish a test split whose labels are hidden."""
    for split in SPLITS[1:]:
        if split in labelled and not labelled[split] and config.bad_rows == "refuse":
            raise UserError(
                f"The labels of the {split} split of {config.path} are hidden: each is -1 or "
                f"empty. To go on with a tenth of train in its place, --set {DECLARE}"
            )
        if unlabelled[split] and not labelled[split]:
            warn(f"the {split} split has no label, so a tenth of train is held out in its place")


def _training_labels(config: DataConfig) -> list[str]:
    counts: Counter[str] = Counter()
    first: dict[str, str] = {}
    named: Sequence[str] = ()
    for row in _rows(config):
        if row.split == "train" and row.label and not _fault(row, [row.label]):
            named = named or row.class_names
            counts[row.label] += 1
            first.setdefault(row.label, row.record.place)
        if len(counts) > MOST_CLASSES:
            check_are_classes(counts, config)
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
    check_are_classes(counts, config)
    warn_of_slips(counts, first)
    return sorted(counts) if config.labels_as_text else in_order(sorted(counts), named)


def _fault(row: _Row, labels: Container[str]) -> str | None:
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
        return _NO_LABEL
    return None if row.label in labels else f'the label "{row.label}", which train lacks,'


def _rows(config: DataConfig) -> Iterator[_Row]:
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
        yield _Row(split, record, texts, label, cells.get("group") or None, names)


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


TASK = Task(read, None, "unavailable", _OPTIONS, text="chosen", clean=cleaned)
