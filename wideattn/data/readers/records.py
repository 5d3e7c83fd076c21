"""The rows of a user's table, whatever its format."""

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import pyarrow
import pyarrow.ipc
import pyarrow.parquet
from etils import epath

from wideattn.config.data import DataConfig, FileFormat
from wideattn.system.console import warn
from wideattn.system.errors import UserError

LONGEST_FIELD = 100_000_000
FORMAT_OPTIONS = tuple(FileFormat.model_fields)
_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd"}
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_SINGLE_QUOTES = (
    """If it encloses fields in single quotation marks, --set data.quote="'" """.strip()
)


class Record(NamedTuple):
    file: str
    place: str
    """Such as "line 7"."""
    values: Mapping[str, Any]
    number: int
    """In its file, from 0. As in pandas, a row of empty cells counts and a blank line does not."""
    class_names: Mapping[str, Sequence[str]] = {}
    """By column, where the file stores a class as its number and names it apart."""


def format_of(name: str) -> str | None:
    """The one of `FORMATS` for a file of this name."""
    unpacked = re.sub(r"\.(gz|zstd?)$", "", name.lower())
    return next((one for one in FORMATS if unpacked.endswith(one)), None)


def has_columns(name: str) -> bool:
    """Whether the file's name is of a format with columns."""
    return format_of(name) not in (None, ".txt")


def read(file: epath.Path, config: DataConfig, columns: Sequence[str] = ()) -> Iterator[Record]:
    """The rows. Parquet and Arrow have values only in these `columns`, or else the config's."""
    if not (form := format_of(file.name)):
        raise UserError(f"{file} is not one of {', '.join(FORMATS)}. Save it as one of those.")
    if config.columns and _BY_ROW.get(form) is not _delimited:
        warn(f"data.columns does nothing, since {form} files name their own columns")
    if form not in _BY_COLUMN:
        return _BY_ROW[form](file, config)
    usual = config.text_column, config.label_column, config.pair_column, config.group_column
    return _BY_COLUMN[form](file, columns or list(filter(None, usual)))


@contextmanager
def _unpacked(file: epath.Path) -> Iterator[Any]:
    codec = _CODECS.get(file.suffix.lower())
    with file.open("rb") as raw:
        if not codec:
            yield raw
            return
        try:
            yield gzip.GzipFile(fileobj=raw) if codec == "gzip" else _from_zstd(raw)
        except (EOFError, zlib.error, OSError) as error:
            cause = f"{file} is not a whole {codec} file ({error})"
            raise UserError(f"{cause}. Fetch it again.") from None


def _from_zstd(raw: Any) -> IO[bytes]:
    return io.BufferedReader(pyarrow.CompressedInputStream(raw, "zstd"))


def bad_row(fault: str, config: DataConfig) -> None:
    """Refuses a row, or warns that it is left out, as `data.bad_rows` says."""
    if config.bad_rows == "refuse":
        raise UserError(f"{fault}. Mend it, or leave it out with --set data.bad_rows=skip")
    warn(f"left out: {fault}")


@contextmanager
def opened(file: epath.Path, config: DataConfig) -> Iterator[IO[str]]:
    with _unpacked(file) as raw, decoded(raw, str(file), config) as text:
        yield text


@contextmanager
def decoded(raw: IO[bytes], file: str, config: DataConfig) -> Iterator[IO[str]]:
    """The text of a stream, with every kind of line ending as a newline, inside quotes too."""
    try:
        yield io.TextIOWrapper(raw, config.encoding)
    except UnicodeError:
        raise UserError(
            f'{file} is not in data.encoding = "{config.encoding}". Save it as UTF-8, or set '
            'data.encoding; Excel writes "cp1252" or "utf-16".'
        ) from None


def _delimited(file: epath.Path, config: DataConfig) -> Iterator[Record]:
    with opened(file, config) as text:
        lines = itertools.islice(enumerate(text), config.skip_lines, None)
        above, first = next(((n, line) for n, line in lines if line.strip()), (0, ""))
        if _FASTTEXT_LABEL.search(first) and not config.columns:
            yield from _fasttext(itertools.chain([(above, first)], lines), file, config)
        else:
            yield from _csv(first, text, above, file, config)


def _fasttext(
    lines: Iterable[tuple[int, str]], file: epath.Path, config: DataConfig
) -> Iterator[Record]:
    """A text a line, with each of its labels as a word that begins with __label__."""
    for number, (index, line) in enumerate(pair for pair in lines if pair[1].strip()):
        text, labels = _FASTTEXT_LABEL.sub("", line), _FASTTEXT_LABEL.findall(line)
        values = {config.text_column: text, config.label_column: labels}
        yield Record(str(file), f"line {index + 1}", values, number)


def _csv(
    first: str, rest: IO[str], above: int, file: epath.Path, config: DataConfig
) -> Iterator[Record]:
    """The rows of a CSV file. `first` is its first line with any text, after `above` others."""
    csv.field_size_limit(LONGEST_FIELD)
    delimiter = config.delimiter or _delimiter(first, file, len(config.columns))
    rows = csv.reader(
        itertools.chain([first], rest),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if config.quoted else csv.QUOTE_NONE,
        quotechar=config.quote,
        skipinitialspace=True,
        strict=True,
    )
    header = _header(list(config.columns), file)
    line, numbers, enclosed = above + 1, itertools.count(), 0
    expects_double = config.quoted and config.quote == '"'
    try:
        for row in rows:
            if expects_double and any(re.fullmatch("'.*'", cell, re.DOTALL) for cell in row):
                if not header:
                    raise UserError(f"{file} has {row} as its header. {_SINGLE_QUOTES}")
                enclosed += 1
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
            f"stands above the header, set data.skip_lines. {_SINGLE_QUOTES}"
        ) from None
    if enclosed > next(numbers) / 2:
        warn(f"most rows of {file} have a field that begins and ends with '. {_SINGLE_QUOTES}")


def _delimiter(first: str, file: epath.Path, columns: int) -> str:
    """The delimiter in the first line. `columns` is their number, if that line is a row."""
    if "\t" in first and (columns or format_of(file.name) == ".tsv"):
        return "\t"
    for delimiter in ",;|" if columns else ():
        if len(next(csv.reader([first], delimiter=delimiter), [])) == columns:
            return delimiter
    if columns and format_of(file.name) == ".tsv":  # its first text spans lines
        return "\t"
    try:
        return csv.Sniffer().sniff(first, ",;\t|").delimiter
    except csv.Error:  # one column: the message on a missing one will show it
        return ","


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
        raise UserError(
            f'{file} has two columns named "{twice[0][:60]}". If it has no header, name its '
            "columns with data.columns."
        )
    return names


def _json(file: epath.Path, config: DataConfig) -> Iterator[Record]:
    """An array of objects, or an object a line."""
    with opened(file, config) as text:
        lines = itertools.islice(enumerate(text, 1), config.skip_lines, None)
        filled = ((number, line) for number, line in lines if not line.isspace())
        name = str(file)  # which is slow, for each row
        for count, (number, line) in enumerate(filled):
            if count == 0 and line.lstrip().startswith("["):
                yield from _json_array("\n" * (number - 1) + line + text.read(), file)
                return
            try:
                values = dict(json.loads(line).items())
            except (json.JSONDecodeError, AttributeError):
                fault = f"{file}, line {number}: expected one JSON object a line"
                # The whole file may be of another form.
                if count == 0 and config.bad_rows == "refuse":
                    raise UserError(f"{fault}, or one array of them.") from None
                bad_row(fault, config)
            else:
                yield Record(name, f"line {number}", values, count)


def _json_array(text: str, file: epath.Path) -> Iterator[Record]:
    try:
        items = json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{file}, line {error.lineno}: {error.msg}. Expected one JSON object a line, or one "
            "whole array of them."
        ) from None
    for number, item in enumerate(items):
        if not isinstance(item, dict):
            raise UserError(
                f"{file}, item {number + 1}: expected a JSON object, with named fields."
            )
        yield Record(str(file), f"item {number + 1}", item, number)


def _parquet(file: epath.Path, wanted: Sequence[str]) -> Iterator[Record]:
    try:
        with _unpacked(file) as raw:
            table = pyarrow.parquet.ParquetFile(raw)
            yield from _of_batches(table.iter_batches(1024), table.schema_arrow, file, wanted)
    except pyarrow.ArrowException as error:
        raise UserError(f"{file} is not a whole Parquet file: {error}") from None


def _arrow(file: epath.Path, wanted: Sequence[str]) -> Iterator[Record]:
    """The stream that `save_to_disk` writes."""
    try:
        with _unpacked(file) as raw:
            stream = pyarrow.ipc.open_stream(raw)
            yield from _of_batches(stream, stream.schema, file, wanted)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(
            f"{file} is not a whole Arrow stream, as save_to_disk writes: {error}"
        ) from None


def _of_batches(
    batches: Iterable[Any], schema: Any, file: epath.Path, wanted: Sequence[str]
) -> Iterator[Record]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features") or {}
    names = {
        column: feature["names"]
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
    # Another column may hold what Python cannot, such as a date after the year 9999.
    folded = {name.strip().casefold() for name in wanted}
    used = [index for index, name in enumerate(schema.names) if name.strip().casefold() in folded]
    rows = (row for batch in batches for row in batch.select(used).to_pylist())
    try:
        for number, row in enumerate(rows):
            values = dict.fromkeys(schema.names) | row
            yield Record(str(file), f"row {number + 1}", values, number, names)
    except OverflowError as error:
        raise UserError(
            f"{file} has a text, label or group that cannot be read: {error}."
        ) from None


_BY_ROW = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json),
}
_BY_COLUMN = {".parquet": _parquet, ".arrow": _arrow}
FORMATS = (*_BY_ROW, *_BY_COLUMN)
