"""A prepared task: three splits of token arrays, mapped from the cache."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped, UInt16

from wideattn.config.schema import DataConfig
from wideattn.data.preparation import prepared
from wideattn.data.source import SPLITS, Signature
from wideattn.data.tasks import TASKS
from wideattn.provenance import digest


@dataclass(frozen=True)
class Split:
    store: UInt16[np.ndarray, "all_examples length"]
    index: Int[np.ndarray, " examples"]
    """Where this split's examples stand in the store, and so in the source."""
    rows: Shaped[np.ndarray, " examples"]
    """Of type `preparation.ROW`."""

    def __len__(self) -> int:
        return len(self.index)

    @property
    def labels(self) -> Int[np.ndarray, " examples"]:
        return self.rows["label"]

    def tokens(self, examples: Any = slice(None)) -> UInt16[np.ndarray, "examples length"]:
        return np.asarray(self.store[self.index[examples]])


@dataclass(frozen=True)
class Dataset:
    config: DataConfig
    train: Split
    validation: Split
    test: Split
    labels: list[str]
    origin: str
    vocabulary: int

    @property
    def signature(self) -> Signature:
        return Signature(self.vocabulary, len(self.labels))

    @property
    def splits(self) -> dict[str, Split]:
        return {name: getattr(self, name) for name in SPLITS}

    @cached_property
    def fingerprint(self) -> str:
        """Of the examples and their order, and not of where they were read from."""
        content = [hashlib.sha256(s.rows.tobytes()).hexdigest() for s in self.splits.values()]
        return digest(content, self.config.length, self.labels, self.vocabulary)

    def card(self) -> dict[str, Any]:
        """What a run folder and a report say of the data."""
        return {
            "fingerprint": self.fingerprint,
            "origin": self.origin,
            "labels": self.labels,
            "vocabulary": self.vocabulary,
            "examples": {name: len(split) for name, split in self.splits.items()},
        }


def load(config: DataConfig) -> Dataset:
    folder = prepared(config)
    rows = np.load(folder / "rows.npy")
    store = np.memmap(folder / "tokens", np.uint16, "r").reshape(len(rows), config.length)

    def split(number: int, cap: int | None) -> Split:
        index = np.flatnonzero(rows["split"] == number)
        # A larger cap takes the same examples and more.
        index = np.sort(np.random.default_rng([config.seed, number]).permutation(index)[:cap])
        return Split(store, index, rows[index])

    caps = (config.train_examples, config.eval_examples, config.eval_examples)
    train, validation, test = (split(number, cap) for number, cap in enumerate(caps))
    return Dataset(
        config, train, validation, test, **json.loads((folder / "facts.json").read_text())
    )


def signature(config: DataConfig) -> Signature:
    return TASKS[config.task].signature
