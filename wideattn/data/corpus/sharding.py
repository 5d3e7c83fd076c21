"""Tokenising documents into shards, a part at a time, in memory that does not grow.

A part's files are named by a hash of its documents. So work that is on disk is found again after a
kill, and also after a broken file has been mended. No shard is ever deleted, since a study of an
earlier state of the documents may be reading it.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from etils import epath
from jaxtyping import Int

from wideattn.data.corpus import manifest
from wideattn.data.corpus.documents import Document
from wideattn.data.corpus.files import File
from wideattn.data.corpus.manifest import Shard
from wideattn.data.source import SPLITS
from wideattn.data.tokens.subwords import Subwords
from wideattn.data.tokens.vocabulary import token_type
from wideattn.store import storage
from wideattn.system.console import progress
from wideattn.system.errors import UserError

PART = 2**23  # characters, or ids
_AT_A_TIME = 2**20  # characters; the library keeps about 25 bytes for each
# While Python reads or stores one part, another keeps the library's threads busy.
_WORKERS = 2

Part = list[Document]
Shards = dict[str, Shard]
"""A part's shard of each split that it has."""


def write_shards(
    folder: epath.Path, documents: Iterable[Document], files: Sequence[File], tokeniser: Subwords
) -> dict[str, list[Shard]]:
    """Writes the shards that are missing, and returns each split's."""
    text_keys = {split: np.zeros(0, np.uint64) for split in SPLITS}
    done, count = list[Future[Shards]](), 0
    place = {file: number for number, file in enumerate(files, 1)}
    with ThreadPoolExecutor(_WORKERS) as workers, progress("Tokenising documents", None) as update:
        for part in _in_pieces(documents, PART):
            for split in SPLITS:
                own = np.array([one.text_key for one in part if one.split == split], np.uint64)
                text_keys[split] = np.union1d(text_keys[split], own)[: manifest.MOST_KEYS]
            if len(done) >= _WORKERS:
                done[-_WORKERS].result()
            done.append(workers.submit(_shards_of, part, folder, tokeniser))
            count += len(part)
            update(count, f"file {place[part[-1].file]:,} of {len(files):,}")
        parts = [future.result() for future in done]
    for split, smallest in text_keys.items():
        storage.write(manifest.keys_file(folder, split), smallest.astype("<u8").tobytes())
    return {split: [part[split] for part in parts if split in part] for split in SPLITS}


def _in_pieces(documents: Iterable[Document], size: int) -> Iterator[Part]:
    piece, filled = [], 0
    for document in documents:
        piece.append(document)
        filled += len(document.content) + 64  # for what a document costs beside its content
        if filled >= size:
            yield piece
            piece, filled = [], 0
    if piece:
        yield piece


def _shards_of(part: Part, folder: epath.Path, tokeniser: Subwords) -> Shards:
    hashed = hashlib.sha256(tokeniser.key.encode())
    for one in part:
        hashed.update(f"{one.split} {one.continues} {len(one.content)} ".encode())
        hashed.update(one.content.encode() if isinstance(one.content, str) else one.content.data)
    key = hashed.hexdigest()[:20]
    record = manifest.shard_folder(folder) / f"{key}.json"
    if record.exists():
        found = {split: Shard(*facts) for split, facts in storage.read_json(record).items()}
        if are_whole(folder, found.values(), tokeniser):
            return found
    by_split = {split: [one for one in part if one.split == split] for split in SPLITS}
    shards = {
        split: _written(own, record.with_suffix(f".{split}"), tokeniser)
        for split, own in by_split.items()
        if own
    }
    storage.write_json(record, shards)
    return shards


def are_whole(folder: epath.Path, shards: Iterable[Shard], tokeniser: Subwords) -> bool:
    """Whether each is there at its full size. Its content is checked when it is first read."""
    place, itemsize = manifest.shard_folder(folder), token_type(len(tokeniser.names)).itemsize
    return all(
        (file := place / shard.name).exists() and file.stat().length == shard.tokens * itemsize
        for shard in shards
    )


def _written(documents: Part, file: epath.Path, tokeniser: Subwords) -> Shard:
    documents[0] = documents[0]._replace(continues=False)  # so that its first token is a target
    ids = np.concatenate([_ids(piece, tokeniser) for piece in _in_pieces(documents, _AT_A_TIME)])
    content = ids.tobytes()
    storage.write(file, content)
    text_bytes = sum(
        len(one.encode()) if isinstance(one, str) else int(tokeniser.letters[one].sum())
        for one in (document.content for document in documents)
    )
    letters = int(tokeniser.letters[ids].sum())
    return Shard(file.name, len(ids), zlib.crc32(content), len(documents), text_bytes, letters)


def _ids(documents: Part, tokeniser: Subwords) -> Int[np.ndarray, " ids"]:
    dtype = token_type(len(tokeniser.names)).newbyteorder("<")
    written = [one for one in documents if isinstance(one.content, str)]
    texts = [one.content for one in written]
    of_texts = iter(each := tokeniser.ids(texts))
    if loss := tokeniser.first_loss(texts, each):
        raise UserError(
            f"data.tokeniser loses text, which would flatter bits per byte: in "
            f"{written[loss[0]].file.path}, {loss[1]}. Take a byte-level tokeniser, or leave "
            "data.tokeniser out to have one trained."
        )
    end, runs = np.array([tokeniser.end], dtype), []
    for one in documents:
        if not one.continues:
            runs.append(end)
        runs.append(next(of_texts) if isinstance(one.content, str) else one.content)
    return np.concatenate(runs).astype(dtype)
