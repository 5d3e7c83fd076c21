"""What one file of a corpus holds: texts, or arrays of ids, in pieces of a bounded size."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from wideattn.config.data import DataConfig
from wideattn.data.corpus.files import TOKENS
from wideattn.data.readers import records, token_shards
from wideattn.data.tasks import table_rows
from wideattn.data.tokens.subwords import END, Subwords
from wideattn.system.console import warn
from wideattn.system.errors import UserError

# A text file may be a whole corpus, so a long one is held out in passages. One ends at a blank line
# after the first of these many characters, or at any line after the second.
_PASSAGE, _LONGEST_PASSAGE = 4000, 16_000
_LONGEST_RUN = 4096  # of ids, likewise
_FIRST_ROWS = 20  # of a table, in which its text column is looked for
_CHECKED_IDS = 20_000  # at the start of each file
# Their own tokeniser gives other ids only where a text was cut. On IMDb, others gave 2 to 16%.
_MOST_OTHER_IDS = 0.005


class Piece(NamedTuple):
    content: Any
    """A text, or an array of ids."""
    continues: bool
    """It is a passage that follows on from the one before."""


def is_plain_text(file: epath.Path) -> bool:
    return file.suffix != TOKENS and not records.has_columns(file.name)


def pieces(file: epath.Path, config: DataConfig, tokeniser: Subwords | None) -> Iterator[Piece]:
    """Each document or passage. Only a file of ids needs `tokeniser`."""
    try:
        if file.suffix == TOKENS:
            assert tokeniser
            yield from _of_ids(file, tokeniser)
        elif is_plain_text(file):
            markers = {END, tokeniser.names[tokeniser.end] if tokeniser else END}
            yield from _of_text(file, config, markers)
        else:
            yield from (Piece(one, False) for one in _of_table(file, config))
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error}.") from error


def _of_text(file: epath.Path, config: DataConfig, markers: set[str]) -> Iterator[Piece]:
    """A marker ends a document. The line breaks around it belong to neither side."""
    marker = re.compile(rf"\n*(?:{'|'.join(map(re.escape, sorted(markers)))})\n*")
    rest, continues = "", False
    with records.opened(file, config) as stream:
        while True:
            # Far enough ahead that no marker is cut in two.
            more = stream.read(4 * _LONGEST_PASSAGE)
            if "\0" in more:
                raise UserError(
                    f"{file} is not text in data.encoding = {config.encoding!r}. Unpack an "
                    'archive, and for UTF-16 set data.encoding = "utf-16".'
                )
            rest, start = rest + more, 0
            while len(rest) - start > (3 * _LONGEST_PASSAGE if more else 0):
                end = _end_of_passage(rest, start)
                found = _first(marker, markers, rest, start, end)
                passage = rest[start : found.start() if found else end]
                if passage.strip() or (passage and not found):
                    yield Piece(passage, continues)
                start, continues = (found.end(), False) if found else (end, True)
            if not more:
                return
            rest = rest[start:]


def _first(
    marker: re.Pattern[str], names: set[str], text: str, start: int, end: int
) -> re.Match[str] | None:
    """The first marker that begins up to `end`. A search for plain text is far the faster."""
    places = [at for name in names if (at := text.find(name, start, end + len(name))) >= 0]
    if not places:
        return None
    return marker.match(text, start + len(text[start : min(places)].rstrip("\n")))


def _end_of_passage(text: str, start: int) -> int:
    end = start + _PASSAGE
    while end - start < _LONGEST_PASSAGE and end < len(text):
        line_end = text.find("\n", end, end + _LONGEST_PASSAGE)
        end = line_end + 1 if line_end >= 0 else end + _LONGEST_PASSAGE
        if text[end - 2 : end] == "\n\n":
            break
    return min(end, len(text))


def _of_table(file: epath.Path, config: DataConfig) -> Iterator[str]:
    rows = records.read(file, config)
    if not (first := list(itertools.islice(rows, _FIRST_ROWS))):
        return
    # JSON's rows need not all have every key.
    keys = {key: None for record in first for key in record.values}
    column, empty = table_rows.column_for(first[0]._replace(values=keys), config, "text"), 0
    for record in itertools.chain(first, rows):
        value = record.values.get(column)
        if not value:
            empty += 1
        elif isinstance(value, str) and (value.isascii() or not table_rows.SURROGATE.search(value)):
            yield value
        else:
            fault = "half of a character" if isinstance(value, str) else "a value that is no text"
            records.bad_row(f"{file}, {record.place}: {column} has {fault}", config)
    if empty:
        warn(f"left out of {file}: {empty:,} row(s) with no {column}")


def _of_ids(file: epath.Path, tokeniser: Subwords) -> Iterator[Piece]:
    if not tokeniser.is_byte_level:
        raise UserError(f"The bytes of {file} cannot be counted: data.tokeniser is not byte-level.")
    ids, continues = np.zeros(0, np.uint32), False
    for number, block in enumerate(token_shards.blocks(file, len(tokeniser.names))):
        if number == 0 and tokeniser.share_of_other_ids(block[:_CHECKED_IDS]) > _MOST_OTHER_IDS:
            raise UserError(
                f"{file} was made by another tokeniser than data.tokeniser, which would not give "
                "the text of these ids the same ids. Name the tokeniser that made the file, which "
                "for llm.c is usually --set data.tokeniser=openai-community/gpt2"
            )
        ids, start = np.concatenate([ids, block]), 0
        for end in [*np.flatnonzero(np.isin(ids, tokeniser.boundaries)).tolist(), len(ids)]:
            while end - start > _LONGEST_RUN:
                yield Piece(ids[start : start + _LONGEST_RUN], continues)
                start, continues = start + _LONGEST_RUN, True
            if end < len(ids):  # the rest may go on in the next block
                if start < end:
                    yield Piece(ids[start:end], continues)
                start, continues = end + 1, False
        ids = ids[start:]
    if len(ids):
        yield Piece(ids, continues)
