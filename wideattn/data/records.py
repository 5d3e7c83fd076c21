"""The rows of a user's table, whatever its format."""

import csv
import io
import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import pyarrow
import pyarrow.parquet
from etils import epath

from wideattn.config.data import DataConfig
from wideattn.console import warn
from wideattn.errors import UserError

LONGEST_FIELD = 100_000_000


class Record(NamedTuple):
    file: str
    place: str
    """Such as "line 7"."""
    values: Mapping[str, Any]
    number: int
    """In its file, from 0. As in pandas, a row of empty cells counts and a blank line does not."""


def read(file: epath.Path, config: DataConfig) -> Iterator[Record]:
    reader = FORMATS.get(file.suffix.lower())
    if not reader:
        raise UserError(f"{file} is not one of {', '.join(FORMATS)}. Save it as one of those.")
    return reader(file, config)


@contextmanager
def opened(file: epath.Path, config: DataConfig) -> Iterator[IO[str]]:
    with file.open("rb") as raw, decoded(raw, str(file), config) as text:
        yield text


@contextmanager
def decoded(raw: IO[bytes], file: str, config: DataConfig) -> Iterator[IO[str]]:
    """With every kind of line ending read as a newline, inside quotes too."""
    try:
        yield io.TextIOWrapper(raw, config.encoding)
    except UnicodeError:
        raise UserError(
            f'{file} is not in data.encoding = "{config.encoding}". Save it as UTF-8, or set '
            'data.encoding; Excel writes "cp1252" or "utf-16".'
        ) from None


def _delimited(file: epath.Path, config: DataConfig) -> Iterator[Record]:
    csv.field_size_limit(LONGEST_FIELD)
    with opened(file, config) as text:
        lines = itertools.islice(enumerate(text), config.skip_lines, None)
        above, first = next(((n, line) for n, line in lines if line.strip()), (0, ""))
        try:
            delimiter = config.delimiter or csv.Sniffer().sniff(first, ",;\t|").delimiter
        except csv.Error:  # one column: the message on a missing one will show it
            delimiter = ","
        rows = csv.reader(
            itertools.chain([first], text),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if config.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        header: list[str] = []
        line, numbers = above + 1, itertools.count()
        try:
            for row in rows:
                if len(header) > 1:
                    _check_row(row, len(header), delimiter, f"{file}, line {line}")
                # In a table of one column, "" is how an empty text is saved.
                if any(cell.strip() for cell in row) or (row and len(header) == 1):
                    if header:
                        values = dict(zip(header, row + [""] * len(header), strict=False))
                        yield Record(str(file), f"line {line}", values, next(numbers))
                    header = header or _header(row, file)
                elif header and len(row) > 1:
                    next(numbers)
                if len(header) == 1:  # only now, so that a title is reported as a missing column
                    _check_row(row, 1, delimiter, f"{file}, line {line}")
                line = above + rows.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{file}, line {line}: {error}. A text with {delimiter!r} or a quotation mark must "
                "be quoted. If the file quotes nothing, set data.quoted = false; if a title "
                "stands above the header, set data.skip_lines."
            ) from None


def _check_row(row: list[str], columns: int, delimiter: str, place: str) -> None:
    if len(row) > columns and any(cell.strip() for cell in row[columns:]):
        raise csv.Error(f"{len(row)} fields, and the header has {columns}")
    # Texts have commas on many lines, but hardly ever tabs.
    if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in row):
        warn(
            f"{place}: one quoted field spans several lines with tabs. "
            "If those are rows, and the quotation mark is text, set data.quoted = false"
        )


def _header(row: list[str], file: epath.Path) -> list[str]:
    names = [cell.strip() for cell in row]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f'{file} has two columns named "{twice[0]}".')
    return names


def _json_lines(file: epath.Path, config: DataConfig) -> Iterator[Record]:
    numbers = itertools.count()
    with opened(file, config) as text:
        for number, line in itertools.islice(enumerate(text, 1), config.skip_lines, None):
            if not line.strip():
                continue
            try:
                values = dict(json.loads(line).items())
            except (json.JSONDecodeError, AttributeError):
                raise UserError(
                    f"{file}, line {number}: expected one JSON object a line."
                ) from None
            yield Record(str(file), f"line {number}", values, next(numbers))


def _parquet(file: epath.Path, config: DataConfig) -> Iterator[Record]:
    try:
        with file.open("rb") as raw:
            batches = pyarrow.parquet.ParquetFile(raw).iter_batches(1024)
            for number, row in enumerate((r for batch in batches for r in batch.to_pylist()), 1):
                yield Record(str(file), f"row {number}", row, number - 1)
    except pyarrow.ArrowException as error:
        raise UserError(f"{file} is not a whole Parquet file: {error}") from None


FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_lines),
    ".parquet": _parquet,
}
