"""The transfer set (Hinton et al., arXiv 1503.02531): the texts that a student learns from.

They are the training texts, a table's unlabelled rows, `data.extra_texts` and made-up texts. Those
need not make sense, since the teacher labels what it sees.
"""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import regex
from etils import epath
from jaxtyping import Float

from wideattn.config.data import DataConfig
from wideattn.data import cache, preparation
from wideattn.data.dataset import Dataset
from wideattn.data.examples import ArraySplit, Split
from wideattn.data.preparation import Rows
from wideattn.data.readers import archives, records
from wideattn.data.source import READER
from wideattn.data.tasks import table_rows, text
from wideattn.data.tokens import tokenisers
from wideattn.data.tokens.vocabulary import token_type
from wideattn.store import storage
from wideattn.system.console import each_warning_once, progress, warn
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

TRAINING, UNLABELLED, EXTRA, MADE_UP = "training", "unlabelled", "extra", "made-up"
Texts = Sequence[str]
"""An example's text, or its pair."""


@dataclass(frozen=True)
class TransferSet:
    data: Dataset
    folder: Path
    parts: list[tuple[str, int]]
    """The kind and the number of its texts, in order. Each round of made-up ones is a part."""
    fingerprint: str
    warnings: list[str]

    def __len__(self) -> int:
        return sum(count for _, count in self.parts)

    def chunks(self, size: int) -> Iterator[list[Texts]]:
        """Its texts, as they were written. No chunk spans two parts, so studies share chunks."""
        texts = preparation.texts_in(self.folder)
        for _, count in self.parts:
            for start in range(0, count, size):
                yield list(itertools.islice(texts, min(size, count - start)))

    def rows(self) -> Rows:
        """A row a text, whose digest is that of its normalised text."""
        return np.load(self.folder / "rows.npy")

    def split(self, logits: Float[np.ndarray, "examples classes"], is_balanced: bool) -> Split:
        """The student's training split. A text's class is the teacher's, and weighs as in train."""
        rows, index = self.rows(), np.arange(len(self))
        rows["label"], like = logits.argmax(1), self.data.train.tokens([0])
        tokens = np.memmap(self.folder / "tokens", like.dtype, "r").reshape(-1, *like.shape[1:])
        targets = {"targets": rows["label"], "logits": logits}
        if is_balanced:
            counts = np.bincount(self.data.train.labels, minlength=logits.shape[1])
            by_class = counts.mean() / counts.clip(1)
            targets["weights"] = by_class[rows["label"]].astype(np.float32)
        return ArraySplit({"tokens": tokens}, targets, index, index, rows, rows["digest"])


def transfer_set(data: Dataset, augment: int) -> TransferSet:
    """It comes from the cache. `augment` is the made-up texts for each training text."""
    extra = _extra_file(data.config)
    source = data.folder.name, data.fingerprint, extra and archives.stamp(extra)
    name = f"transfer/{digest(source, augment, READER)}"
    folder = cache.entry(name, lambda own: _write_transfer_set(own, data, augment))
    return TransferSet(data, folder, **json.loads((folder / "facts.json").read_bytes()))


def _extra_file(config: DataConfig) -> epath.Path | None:
    if not config.extra_texts:
        return None
    if not (file := storage.path_of(config.extra_texts)).exists():
        raise UserError(f"data.extra_texts = {config.extra_texts} does not exist.")
    return file


def _parts(
    data: Dataset, augment: int, held_out: set[int]
) -> Iterator[tuple[str, Iterable[Texts]]]:
    config, training = data.config, list(data.texts(data.train, keep_case=True))
    yield TRAINING, training
    if config.unlabelled and "unlabelled" in data.task.options:
        yield (
            UNLABELLED,
            text.unlabelled(config, lambda own: preparation.key_of_texts(own) in held_out),
        )
    if file := _extra_file(config):
        yield EXTRA, _extra_texts(file, data)
    for turn in range(augment):
        yield MADE_UP, made_up(training, [config.seed, turn])


def _extra_texts(file: epath.Path, data: Dataset) -> Iterator[Texts]:
    """It has the training file's encoding and names of columns, but a format of its own."""
    plain = DataConfig().model_dump(include=set(records.FORMAT_OPTIONS) - {"encoding"})
    plain["pair_column"] = data.config.pair_column or "pair"
    config, count = data.config.model_copy(update=plain), 0
    try:
        for texts in table_rows.texts_of_file(file, config, data.texts_an_example):
            if any("\0" in one or table_rows.SURROGATE.search(one) for one in texts):
                raise UserError(f"Text {count + 1:,} of {file} is not in {config.encoding}.")
            if all(one.strip() for one in texts):
                count += 1
                yield [data.task.clean(one.strip()) for one in texts]
    except UserError as error:
        cause = str(error).partition(". ")[0].rstrip(".")  # its advice is for the training file
        raise UserError(
            f"{cause}. data.extra_texts takes a .txt file with a text a line, or a plain table "
            f'with the column "{config.text_column}", in the encoding of the training file.'
        ) from None
    if not count:
        raise UserError(f"data.extra_texts = {file} has no text.")


def _write_transfer_set(folder: Path, data: Dataset, augment: int) -> None:
    config, tokeniser = data.config, data.task.tokeniser(data.config, data.words)
    dtype, held_out = token_type(data.signature.vocabulary), set(data.held_out().tolist())
    parts, rows = [], list[tuple[int, ...]]()

    def keep(texts: Texts, text_key: int) -> None:
        texts_file.write(preparation.as_line(texts))
        sides = tokeniser.encode(
            list(map(tokenisers.lowered, texts)) if config.lowercase else texts
        )
        tokens_file.write(preparation.as_padded(sides, config.positions, dtype))
        rows.append((0, 0, max(map(len, sides)), 0, text_key))
        update(len(rows))

    with (
        each_warning_once() as warnings,
        cache.writing(folder / "texts.jsonl") as texts_file,
        cache.writing(folder / "tokens") as tokens_file,
        progress("Preparing the teacher's texts", None) as update,
    ):
        for kind, examples in _parts(data, augment, held_out):
            before, left_out = len(rows), 0
            for texts in examples:
                text_key = preparation.key_of_texts(texts)
                if kind == TRAINING or text_key not in held_out:
                    keep(texts, text_key)
                else:
                    left_out += 1
            parts.append((kind, len(rows) - before))
            if left_out and kind != MADE_UP:
                warn(f"left out: {left_out:,} {kind} text(s) that are validation or test texts")
    table = np.array(rows, preparation.ROW)
    preparation.save(folder / "rows.npy", table)
    facts = {"parts": parts, "fingerprint": digest(table["digest"].tolist()), "warnings": warnings}
    with cache.writing(folder / "facts.json") as file:
        file.write(json.dumps(facts).encode())


# A word with the space after it, or one letter of a script that is written without spaces.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"(?:[{_UNSPACED}]\p{{M}}*|[^\s{_UNSPACED}]+)\s*")
_SPANS, _JOINS = 0.4, 0.4  # the shares of two kinds; the rest have words replaced
_REPLACED = 0.25


def made_up(examples: Sequence[Sequence[str]], seed: Sequence[int]) -> Iterator[list[str]]:
    """One from each example: a span of it, its start with another's end, or with other words."""
    rng = np.random.default_rng(seed)

    def words_of(text: str) -> list[str]:
        return _WORD.findall(f"{text} " if " " in text else text) or [text]

    def of_another(side: int) -> list[str]:
        return words_of(examples[int(rng.integers(len(examples)))][side])

    def changed(words: list[str], side: int) -> list[str]:
        kind, n = rng.random(), len(words)
        if kind < _SPANS:
            size = rng.integers(1, n + 1)
            start = rng.integers(n - size + 1)
            return words[start : start + size]
        if kind < _SPANS + _JOINS:
            end = of_another(side)
            return words[: rng.integers(1, n + 1)] + end[rng.integers(len(end)) :]
        others = [word for _ in range(4) for word in of_another(side)]
        new = (others[index] for index in rng.integers(len(others), size=n))
        choices = zip(words, new, rng.random(n), strict=True)
        return [other if draw < _REPLACED else own for own, other, draw in choices]

    for texts in examples:
        yield ["".join(changed(words_of(text), side)).strip() for side, text in enumerate(texts)]
