"""The documents in a corpus's files, each with its split. No held-out text is in train."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from wideattn.config.data import DataConfig
from wideattn.data import preparation
from wideattn.data.corpus import contents
from wideattn.data.corpus.contents import Piece
from wideattn.data.corpus.files import File
from wideattn.data.corpus.overlap import CONTEXT, Passages
from wideattn.data.source import SPLITS
from wideattn.data.tokens.subwords import Subwords
from wideattn.system.console import warn


class Document(NamedTuple):
    content: Any
    """A text, or an array of ids."""
    split: str
    text_key: int
    """A hash that all of its copies share."""
    continues: bool
    """It is a passage that follows on from the one before, in the same split."""
    file: File


def documents(
    files: Sequence[File],
    config: DataConfig,
    tokeniser: Subwords | None = None,
    most: Mapping[File, float] = {},
    without: Iterable[int] = (),
) -> Iterator[Document]:
    """The documents, up to `most` characters of each file, and `without` those of some keys.

    A split that has no file is held out of train by hash, which keeps copies together.
    """
    missing = [name for name in SPLITS[1:] if all(file.split != name for file in files)]
    offset, unwanted = preparation.content_hash([str(config.seed)]), set(without)
    read = partial(contents.pieces, config=config, tokeniser=tokeniser)
    held_out = _HeldOut(files, read)
    for file in files:
        previous, size, pieces = None, 0, read(file.path)
        for content, continues in held_out.cut_from(pieces) if file.split == "train" else pieces:
            text_key = key_of(content)
            if text_key in unwanted or (file.split == "train" and held_out.has(text_key)):
                previous = None
                continue
            turn = int((text_key + offset) % 2**64 / 2**64 / config.held_out)
            split = missing[turn] if file.split == "train" and turn < len(missing) else file.split
            yield Document(content, split, text_key, continues and split == previous, file)
            previous, size = split, size + len(content)
            if size >= most.get(file, np.inf):
                break
    held_out.warn_of_what_was_left_out()


def key_of(content: Any) -> int:
    if isinstance(content, str):
        return preparation.key_of_texts([content])
    return preparation.content_hash([content])


class _HeldOut:
    """The text of the files that are named for validation or test."""

    def __init__(
        self, files: Sequence[File], read: Callable[[epath.Path], Iterator[Piece]]
    ) -> None:
        self._text_keys: set[int] = set()
        self._passages: Passages | None = None
        self._copies = self._characters = 0
        own = [file.path for file in files if file.split != "train"]
        if not own or len(own) == len(files):
            return

        def texts() -> Iterator[str]:
            for before, (content, _), _ in _in_context(itertools.chain(*map(read, own))):
                self._text_keys.add(key_of(content))
                if isinstance(content, str):
                    yield before + content

        # A table says where its documents end. Its rows may all share a template, which must stay.
        if any(contents.is_plain_text(file.path) for file in files):
            self._passages = Passages(texts(), sum(file.stat().length for file in own))
        else:
            self._text_keys = {key_of(one.content) for file in own for one in read(file)}

    def has(self, text_key: int) -> bool:
        self._copies += text_key in self._text_keys
        return text_key in self._text_keys

    def cut_from(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """The pieces without the long passages that are held out. A cut ends a document."""
        if not self._passages:
            yield from pieces
            return
        was_cut = False
        for before, piece, after in _in_context(pieces):
            if not isinstance(piece.content, str):
                yield piece
                continue
            parts = self._passages.without(piece.content, before, after)
            self._characters += len(piece.content) - sum(map(len, parts))
            for number, part in enumerate(parts):
                if len(parts) == 1 or part.strip():
                    yield Piece(part, piece.continues and not was_cut and number == 0)
            was_cut = not parts[-1].strip()

    def warn_of_what_was_left_out(self) -> None:
        found = [f"{self._copies:,} document(s)"] if self._copies else []
        found += [f"{self._characters:,} characters in passages"] if self._characters else []
        if found:
            warn(f"left out of training, since the held-out files have them: {' and '.join(found)}")


def _in_context(pieces: Iterable[Piece]) -> Iterator[tuple[str, Piece, str]]:
    """Each piece, between the end of the text that it continues and the start of the next."""
    before = ""
    for piece, following in itertools.pairwise(itertools.chain(pieces, [Piece("", False)])):
        is_continued = following.continues and isinstance(piece.content, str)
        yield before, piece, following.content[:CONTEXT] if is_continued else ""
        before = piece.content[-CONTEXT:] if is_continued else ""
