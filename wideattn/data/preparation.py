"""Streams a source into the cache: a file of padded tokens, and a row of facts an example."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from wideattn.config.schema import DataConfig
from wideattn.console import progress
from wideattn.data import archives, cache, splits
from wideattn.data.source import SPLITS, Example
from wideattn.data.tasks import TASKS
from wideattn.errors import UserError
from wideattn.provenance import digest, source_hash

ROW = np.dtype(
    [("split", "i1"), ("label", "i4"), ("length", "i4"), ("depth", "i2"), ("digest", "u8")]
)


def prepared(config: DataConfig) -> Path:
    """The cache's folder for these settings, made on first use."""
    return cache.entry(_name(config), lambda folder: _prepare(config, folder))


def is_prepared(config: DataConfig) -> bool:
    return (cache.root() / _name(config)).exists()


def _name(config: DataConfig) -> str:
    generated = TASKS[config.task].generated and not config.path
    unused = {"path"} if generated else {"path", "train_examples", "eval_examples"}
    key = digest(config.model_dump(exclude=unused), cache.stamp(config.path), source_hash("data"))
    return f"tokens/{config.task}-{key}"


def _prepare(config: DataConfig, folder: Path) -> None:
    task = TASKS[config.task]
    try:
        source = task.read(config)
        with (folder / "tokens").open("wb") as file:
            rows = np.fromiter(_write(source.examples, file, config), ROW)
    except archives.DAMAGE as error:
        raise archives.damaged(config.path, error) from error
    except OSError as error:
        raise UserError(f"Cannot prepare {config.task}: {error}.") from error
    rows["split"] = splits.hold_out(rows["split"], rows["label"], rows["digest"], config.seed)
    for index, name in enumerate(SPLITS):
        if not (rows["split"] == index).any():
            raise UserError(f"{config.path} has too few distinct examples for a {name} split.")
    np.save(folder / "rows.npy", rows)
    facts = {
        "labels": source.labels,
        "origin": source.origin,
        "vocabulary": task.signature.vocabulary,
    }
    (folder / "facts.json").write_text(json.dumps(facts))


def _write(examples: Iterable[Example], file: IO[bytes], config: DataConfig) -> Iterator[tuple]:
    with progress(f"Preparing {config.task}", None) as update:
        for count, example in enumerate(examples):
            padded = np.zeros((len(example.inputs), config.length), np.uint16)
            uncut = hashlib.blake2b(digest_size=8)
            for row, tokens in zip(padded, example.inputs, strict=True):
                row[: len(tokens)] = tokens[: config.length]
                uncut.update(tokens.astype(np.uint16).tobytes() + b"\0\0")
            file.write(padded.tobytes())
            length, key = max(map(len, example.inputs)), int.from_bytes(uncut.digest())
            yield SPLITS.index(example.split), example.label, length, example.depth, key
            update(count + 1)
