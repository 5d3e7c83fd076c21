"""A prepared task: its three splits, and what a run records of them."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Int

from wideattn.config.data import DataConfig
from wideattn.data import preparation
from wideattn.data.corpus import preparing
from wideattn.data.corpus.manifest import share_in
from wideattn.data.corpus.windows import Windows
from wideattn.data.examples import ArraySplit, Split
from wideattn.data.source import READER, SPLITS, Signature
from wideattn.data.splits import Keys
from wideattn.data.task import Target, Task
from wideattn.data.tasks import task_of
from wideattn.data.tokens import encoders
from wideattn.data.tokens.subwords import Subwords
from wideattn.data.tokens.vocabulary import token_type
from wideattn.hf import hub
from wideattn.store import storage
from wideattn.system.console import some
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

_MOST_NOTES = 20
_MOST_COPIED = 0.05  # of a held-out split; published ones have up to a tenth of this in train


@dataclass(frozen=True)
class Dataset:
    config: DataConfig
    folder: Path | epath.Path
    train: Split
    validation: Split
    test: Split
    labels: list[str]
    origin: str
    words: list[str] | None
    warnings: list[str]
    """Those that reading it gave, which a user may not have seen if it came from the cache."""

    @property
    def task(self) -> Task:
        return task_of(self.config.task)

    @property
    def target(self) -> Target:
        return self.task.target(self.config)

    @property
    def signature(self) -> Signature:
        return self.task.real_signature(self.config, self.labels, self.words)

    @property
    def texts_an_example(self) -> int:
        return self.task.declared_signature(self.config).inputs

    @property
    def splits(self) -> dict[str, Split]:
        return {name: getattr(self, name) for name in SPLITS}

    def texts(self, split: Split, keep_case: bool = False) -> Iterator[list[str]]:
        """The uncut texts of each example. With `keep_case`, before `data.lowercase`."""
        assert isinstance(split, ArraySplit)
        wanted = np.isin(np.arange(len(split.by_position["tokens"])), split.index)
        return itertools.compress(preparation.texts_in(self.folder, keep_case), wanted)

    def held_out(self) -> Keys:
        """The keys of all validation and test examples, whatever `data.eval_examples` takes."""
        rows, text_keys = (np.load(self.folder / f"{name}.npy") for name in ("rows", "essences"))
        return text_keys[rows["split"] > 0]

    @property
    def tokeniser_files(self) -> dict[str, str]:
        """Those that a run must keep, by name."""
        return {hub.TOKENISER: encoders.of(self.config).original} if self.config.tokeniser else {}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the examples and their order, and not of where they were read from."""
        content = [hashlib.sha256(s.rows.tobytes()).hexdigest() for s in self.splits.values()]
        vocabulary = self.words or self.signature.vocabulary
        return digest(content, self.config.length, self.labels, vocabulary)

    @property
    def scored(self) -> str:
        """A fingerprint of the validation and test examples, however a model reads them."""
        names = np.array(self.labels)
        return digest(
            [
                sorted(zip(split.text_keys.tolist(), names[split.labels].tolist(), strict=True))
                for split in (self.validation, self.test)
            ]
        )

    def card(self) -> dict[str, Any]:
        """What a run folder and a report say of the data."""
        splits, train, classes = self.splits.items(), self.train.text_keys, len(self.labels)
        return self._basics() | {
            "by_class": {n: np.bincount(s.labels, minlength=classes).tolist() for n, s in splits},
            "cut": {n: int((s.rows["length"] > self.config.positions).sum()) for n, s in splits},
            "also_in_train": {
                n: int(np.isin(s.text_keys, train).sum()) for n, s in splits if n != "train"
            },
        }

    def as_notes(self, warnings: Sequence[str]) -> list[str]:
        """Warnings for a report, which is shared, and so does not say where the files are."""
        notes, more = list(warnings[:_MOST_NOTES]), len(warnings) - _MOST_NOTES
        for path in filter(None, (self.config.path, self.config.extra_texts)):
            folder = os.fspath(storage.path_of(path).parent)
            if folder not in (".", "/"):
                notes = [note.replace(f"{folder}/", "") for note in notes]
        return [*notes, f"and {more:,} more"] if more > 0 else notes

    def difference_from(self, card: dict[str, Any]) -> str | None:
        """How this is not the data that a run's `card` describes, or None if it is."""
        if card["fingerprint"] == self.fingerprint:
            return None
        changes = [
            f"{name} had {card['examples'][name]:,} examples, and has {len(split):,}"
            for name, split in self.splits.items()
            if card["examples"][name] != len(split)
        ]
        if card["labels"] != self.labels:
            changes.append(f"the labels were {some(card['labels'])}, and are {some(self.labels)}")
        what = "; ".join(changes) or "the examples, their splits or their tokens are others"
        if card["reader"] == READER:
            return what
        today = "".join(f"; {note}" for note in self.as_notes(self.warnings)[:3])
        return (
            f"{what}. An earlier release read it, and unless the files have changed, today's "
            f"reader splits them differently, as CHANGELOG.md explains{today}"
        )

    def _basics(self) -> dict[str, Any]:
        return {
            "reader": READER,
            "notes": self.as_notes(self.warnings),
            "fingerprint": self.fingerprint,
            "scored": self.scored,
            "origin": self.origin,
            "labels": self.labels,
            "vocabulary": self.signature.vocabulary,
            "examples": {name: len(split) for name, split in self.splits.items()},
        }


@dataclass(frozen=True)
class Corpus(Dataset):
    """The windows of a corpus. Its classes are its tokeniser's ids, and so it has no `labels`."""

    train: Windows
    validation: Windows
    test: Windows
    tokeniser: Subwords

    @property
    def tokeniser_files(self) -> dict[str, str]:
        return self.tokeniser.files()

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.train.fingerprint, self.scored)

    @property
    def scored(self) -> str:
        return digest(self.validation.fingerprint, self.test.fingerprint)

    def card(self) -> dict[str, Any]:
        def total(field: str) -> dict[str, int]:
            shards = {name: getattr(self, name).shards for name in SPLITS}
            return {name: sum(getattr(one, field) for one in shards[name]) for name in SPLITS}

        documents, train = total("documents"), self.train.text_keys
        return self._basics() | {
            "tokeniser": self.tokeniser.hash,
            "documents": documents,
            "bytes": total("text_bytes"),
            "tokens": total("tokens"),
            "also_in_train": {
                name: round(documents[name] * share_in(train, self.splits[name].text_keys))
                for name in SPLITS[1:]
            },
        }


def load_corpus(config: DataConfig, out: epath.Path | None = None) -> Corpus:
    """The corpus, which is prepared into `out`, or else into the cache."""
    found = preparing.prepared(config, out)
    train = Windows(found, "train", config, config.train_examples)
    validation, test = (Windows(found, n, config, config.eval_examples) for n in SPLITS[1:])
    if not len(train):
        raise UserError(
            f"{config.path} has too little training text for one window of data.length = "
            f"{config.length:,} tokens."
        )
    for name, split in zip(SPLITS[1:], (validation, test), strict=True):
        if (tokens := sum(shard.tokens for shard in split.shards)) <= config.length + 1:
            raise UserError(
                f"{config.path} has too few distinct documents for a {name} split: its {tokens:,} "
                f"tokens are no more than one window of data.length = {config.length:,}. Bring "
                f"more, raise data.held_out, or give it a larger file that is named {name}."
            )
        if (share := share_in(train.text_keys, split.text_keys)) > _MOST_COPIED:
            raise UserError(
                f"The training split of {config.path} has {share:.0%} of its {name} documents "
                "too. Prepare the documents again, which leaves those out of training."
            )
    origin = f"the next token of the user's own documents, in windows of {config.length:,}"
    splits, warnings = (train, validation, test), found.manifest.warnings
    return Corpus(config, found.folder, *splits, [], origin, None, warnings, found.tokeniser)


def load(config: DataConfig) -> Dataset:
    if task_of(config.task).is_corpus:
        return load_corpus(config)
    task, (folder, rows, facts, indices) = task_of(config.task), _opened(config)
    places, text_keys = np.load(folder / "places.npy"), np.load(folder / "essences.npy")
    known = task.real_signature(config, facts["labels"], facts["words"])
    dtype, pair = token_type(known.vocabulary), [known.inputs] if known.inputs > 1 else []
    file = preparation.padded(config, folder, facts["words"], dtype)
    shape = len(rows), *pair, config.positions
    store: dict[str, np.ndarray] = {"tokens": np.memmap(file, dtype, "r", shape=shape)}
    if task.target(config) is not Target.LABEL:
        store["targets"] = np.memmap(folder / "targets", np.int32, "r").reshape(len(rows), -1)

    def split(index: Int[np.ndarray, " examples"]) -> Split:
        labels = {} if "targets" in store else {"targets": rows["label"][index]}
        return ArraySplit(store, labels, index, places[index], rows[index], text_keys[index])

    train, validation, test = map(split, indices)
    return Dataset(config, folder, train, validation, test, **facts)


def training_rows(config: DataConfig) -> preparation.Rows:
    """The training split's `rows`, which need no padded tokens."""
    _, rows, _, (train, _, _) = _opened(config)
    return rows[train]


def _opened(config: DataConfig) -> tuple[Path, preparation.Rows, dict[str, Any], list[np.ndarray]]:
    """The cache's folder, its rows and facts, and the indices of each split's examples."""
    folder = preparation.prepared(config)
    rows, facts = np.load(folder / "rows.npy"), json.loads((folder / "facts.json").read_text())
    ordered, indices = facts.pop("ordered"), []
    order = np.arange(len(rows)) if ordered else np.lexsort((rows["label"], rows["digest"]))
    for number, cap in enumerate((config.train_examples, *[config.eval_examples] * 2)):
        index = order[rows["split"][order] == number]
        # A larger cap takes the same examples and more.
        sample = np.random.default_rng([config.seed, number]).permutation(len(index))[:cap]
        indices.append(index[np.sort(sample)])
    return folder, rows, facts, indices


def signature(config: DataConfig) -> Signature:
    """The task's signature. It reads data only if that is the user's own."""
    task = task_of(config.task)
    if task.signature is None and (config.path or task.without_path == "generated"):
        return load(config).signature
    return task.assumed_signature(config)
