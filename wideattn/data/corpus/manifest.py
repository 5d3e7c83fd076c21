"""A prepared corpus on disk: its tokeniser, its shards, and the manifest that lists them."""

import zlib
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from pydantic import BaseModel

from wideattn.data.splits import Keys
from wideattn.store import storage
from wideattn.system.errors import UserError

NAME = "wideattn-corpus.json"
FORMAT_VERSION = 1
MOST_KEYS = 2**17


class Shard(NamedTuple):
    """A file of one split's ids, little-endian. It begins with the id that ends a document."""

    name: str
    tokens: int
    crc: int
    documents: int
    text_bytes: int
    """The UTF-8 bytes of its texts."""
    letters: int
    """The sum of `Subwords.letters` over its ids."""

    def matches(self, content: bytes) -> bool:
        return zlib.crc32(content) == self.crc


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    source: str
    """A hash of where the documents were."""
    stamp: str | None = None
    """A hash of the files' state and how they were read. It is missing until the work is done."""
    settings: dict[str, Any]
    """The settings of [data] that decided the tokens and the splits."""
    shards: dict[str, list[Shard]] = {}
    warnings: list[str] = []

    @property
    def every_shard(self) -> list[Shard]:
        return [shard for own in self.shards.values() for shard in own]


def read(folder: epath.Path) -> Manifest | None:
    if not (folder / NAME).exists():
        return None
    with storage.reading(folder / NAME) as file:
        found = Manifest.model_validate_json(file.read())
    if found.format_version > FORMAT_VERSION:
        raise UserError(f"{folder} was prepared by a later wideattn. Upgrade wideattn.")
    return found


def write(folder: epath.Path, manifest: Manifest) -> None:
    storage.write(folder / NAME, manifest.model_dump_json() + "\n")


def shard_folder(folder: epath.Path) -> epath.Path:
    return folder / "shards"


def keys_file(folder: epath.Path, split: str) -> epath.Path:
    return folder / f"{split}.hashes"


def text_keys(folder: epath.Path, split: str) -> Keys:
    """The smallest hashes of a split's documents: all of them, or else an even sample."""
    with storage.reading(keys_file(folder, split)) as file:
        return np.frombuffer(file.read(), "<u8")


def share_in(train: Keys, others: Keys) -> float:
    """The share of a split's documents that train has too, from the `text_keys` of both."""
    if len(train) == MOST_KEYS:  # it says nothing of larger hashes
        others = others[others <= train[-1]]
    return float(np.isin(others, train).sum() / max(len(others), 1))
