"""A user's file of texts without labels: a table, or a text a line."""

import itertools
from collections.abc import Iterator
from typing import IO

from etils import epath

from wideattn.config.data import DataConfig
from wideattn.data.readers import records
from wideattn.data.tasks import table_rows
from wideattn.system.errors import UserError


def of_file(file: epath.Path, config: DataConfig, inputs: int) -> Iterator[tuple[str, ...]]:
    """A table's text columns, or the lines of a .txt file. `inputs` is 2 for pairs."""
    if file.is_dir():
        raise UserError(f"{file} is a folder. Give a table, or a .txt file with a text a line.")
    if not config.columns and (records.format_of(file.name) == ".txt" or not file.suffix):
        with records.opened(file, config) as lines:
            yield from of_lines(lines, str(file), config, inputs)
        return
    for record in records.read(file, config):
        columns = (table_rows.column_for(record, config, key) for key in ("text", "pair")[:inputs])
        yield tuple(table_rows.as_text(record, column) for column in columns)


def of_lines(
    lines: IO[str], name: str, config: DataConfig, inputs: int
) -> Iterator[tuple[str, ...]]:
    for number, line in itertools.islice(enumerate(lines, 1), config.skip_lines, None):
        texts = line.removesuffix("\n").split("\t", -1 if inputs == 2 else 0)
        if len(texts) != inputs:
            raise UserError(f"{name}, line {number}: expected two texts, with one tab between.")
        yield tuple(texts)
