"""Next-byte prediction on a text file."""

from collections.abc import Iterator

import numpy as np
from etils import epath

from wideattn.config.data import DataConfig, TextFile
from wideattn.data.readers import archives, records
from wideattn.data.source import SPLITS, Example, Signature, Source, Tokens
from wideattn.data.task import Task
from wideattn.data.tasks import table_rows
from wideattn.data.tokens.subwords import END
from wideattn.data.tokens.tokenisers import BYTE_VOCABULARY, byte_tokens
from wideattn.data.tokens.vocabulary import as_ids
from wideattn.system.errors import UserError

_HELD_OUT = 0.05


def read(config: DataConfig) -> Source:
    """The text's end is held out, so that no passage has its neighbours in another split."""
    if not config.path:
        raise UserError('The task "lm" needs a text file: --set data.path=book.txt')
    tokens = byte_tokens(_text_of(archives.locate(config.path), config).encode())
    n = config.length
    if (windows := (len(tokens) - 1) // n) < len(SPLITS):
        raise UserError(
            f"{config.path} has {len(tokens):,} bytes. One window of data.length = {n} for each of "
            f"the three splits needs {len(SPLITS) * n + 1:,}."
        )
    held_out = max(round(_HELD_OUT * windows), 1)
    splits = np.repeat(SPLITS, [windows - 2 * held_out, held_out, held_out]).tolist()

    def examples() -> Iterator[Example]:
        for start, split in zip(range(0, windows * n, n), splits, strict=True):
            next_bytes = as_ids(tokens[start + 1 : start + n + 1])
            yield Example(split, (tokens[start : start + n],), targets=next_bytes)

    origin = f"the next byte of a text, in {windows:,} whole windows of {n:,}"
    return Source(examples(), [f"{byte:02x}" for byte in range(256)], origin, size=windows)


def _text_of(file: epath.Path, config: DataConfig) -> str:
    """A text file or a table's texts, with an empty line between documents."""
    if not records.has_columns(file.name):
        with records.opened(file, config) as stream:
            parts = stream.read().split(END)
        return "\n\n".join(part.strip("\n") for part in parts) if parts[1:] else parts[0]
    rows = records.read(file, config)
    texts = (table_rows.as_text(row, table_rows.column_for(row, config, "text")) for row in rows)
    return _with_plain_newlines("\n\n".join(filter(None, texts)))


def _with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _spell(tokens: Tokens) -> str:
    return as_ids(tokens).astype(np.uint8).tobytes().decode(errors="replace")


def _describe(label: str) -> str:
    return f"the byte 0x{label}, {repr(bytes.fromhex(label))[1:]}"


TASK = Task(
    read,
    Signature(BYTE_VOCABULARY, 256),
    "unavailable",
    tuple(TextFile.model_fields),
    per_position=True,
    metrics=("bits_per_byte",),
    continues_text=True,
    clean=_with_plain_newlines,
    parse=lambda text, _: byte_tokens(text.encode()),
    spell=_spell,
    describe_label=_describe,
)
