"""A split of a corpus as windows of tokens, each read from its shard when it is asked for."""

from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Float, Int

from wideattn.config.data import DataConfig
from wideattn.data.corpus import manifest
from wideattn.data.corpus.manifest import Shard
from wideattn.data.corpus.preparing import Prepared
from wideattn.data.examples import Batch, Examples, Split
from wideattn.data.preparation import ROW
from wideattn.data.source import UNSCORED
from wideattn.data.tokens.vocabulary import as_tokens, token_type
from wideattn.store import storage
from wideattn.system.cache_folder import cache_folder
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

_SHUFFLED_TOGETHER = 64  # shards, which are all that a host needs at one time


class Windows(Split):
    """Each shard is cut into windows. Training leaves out the short last one, and scoring pads it.

    Under a `cap`, the examples are that many windows, evenly spaced.
    """

    def __init__(self, corpus: Prepared, name: str, config: DataConfig, cap: int | None) -> None:
        width, self._start = config.length, config.start[: config.length]
        self.shards, self._tokeniser = corpus.manifest.shards[name], corpus.tokeniser
        self._folder, self._width = manifest.shard_folder(corpus.folder), width
        spare = 0 if name == "train" else width - 1
        counts = [(shard.tokens - 1 + spare) // width for shard in self.shards]
        self._first_windows = np.cumsum([0, *counts])
        windows = int(self._first_windows[-1])
        count = min(windows, cap or windows)
        self._stride = windows / count if count else 1.0
        # All rows are alike, so they take no memory.
        self.rows = np.broadcast_to(np.array((0, 0, width, 0, 0), ROW), count)
        self.text_keys = manifest.text_keys(corpus.folder, name)

    @property
    def width(self) -> int:
        return self._width

    @property
    def examples(self) -> Examples:
        return self._windows(slice(None))

    @property
    def fingerprint(self) -> str:
        content = [(shard.tokens, shard.crc) for shard in self.shards]
        return digest(content, self._tokeniser.hash, self.width, len(self), *self._start)

    def _windows(self, examples: Any) -> Examples:
        if isinstance(examples, slice):
            examples = np.arange(*examples.indices(len(self)))
        return (np.asarray(examples) * self._stride).astype(int)

    def _shards(self, windows: Examples) -> Int[np.ndarray, " examples"]:
        return np.searchsorted(self._first_windows, windows, "right") - 1

    def batch(self, examples: Any = slice(None), length: int | None = None) -> Batch:
        windows, count = self._windows(examples), len(self._tokeniser.names)
        dtype = token_type(count).newbyteorder("<")
        tokens = np.zeros((len(windows), self.width), token_type(count + 1))
        targets = np.full(tokens.shape, UNSCORED, np.int32)
        for row, (window, shard) in enumerate(zip(windows, self._shards(windows), strict=True)):
            start = (window - self._first_windows[shard]) * self.width * dtype.itemsize
            file = _checked_file(self._folder, self.shards[shard])
            ids = np.fromfile(file, dtype, self.width + 1, offset=start)
            tokens[row, : len(ids) - 1] = as_tokens(ids[:-1], count)
            targets[row, : len(ids) - 1] = ids[1:]
        tokens[:, : len(self._start)] = as_tokens(self._start, count)
        return {"tokens": tokens[:, :length], "targets": targets[:, :length]}

    def scored_bytes(self) -> Float[np.ndarray, " examples"]:
        """A shard's bytes go to its tokens by their letters, which is exact if those are bytes."""
        letters = np.append(self._tokeniser.letters, 0)  # UNSCORED takes the last
        each = np.concatenate([letters[self.targets(chunk)].sum(1) for chunk in self.chunks()])
        scales = np.array([shard.text_bytes / max(shard.letters, 1) for shard in self.shards])
        return each * scales[self._shards(self.examples)]

    def order(self, seed: int, epoch: int) -> Callable[[Examples], Examples]:
        """The shards are shuffled, and then the windows of each group of them."""
        firsts = np.ceil(self._first_windows / self._stride).astype(int).clip(max=len(self))
        shards = np.random.default_rng([seed, epoch]).permutation(len(self.shards))
        groups = np.split(shards, range(_SHUFFLED_TOGETHER, len(shards), _SHUFFLED_TOGETHER))
        starts = np.cumsum([0, *(np.diff(firsts)[group].sum() for group in groups)])

        @lru_cache(2)
        def shuffled(group: int) -> Examples:
            examples = np.concatenate([np.arange(*firsts[i : i + 2]) for i in groups[group]])
            return np.random.default_rng([seed, epoch, group, 4]).permutation(examples)

        def examples_at(places: Examples) -> Examples:
            within = np.searchsorted(starts, places, "right") - 1
            each = (shuffled(g)[places[within == g] - starts[g]] for g in np.unique(within))
            return np.concatenate(list(each))

        return examples_at

    def sample(self, tokens: int) -> Batch:
        # In a training order, so that few shards are fetched.
        return self.batch(self.order(0, 0)(np.arange(min(tokens // self.width, len(self)))))


@cache
def _checked_file(folder: epath.Path, shard: Shard) -> Path:
    """The shard on this machine. One in a bucket is fetched into the cache on its first use."""
    source = folder / shard.name
    copy = source if storage.is_local(folder) else epath.Path(cache_folder(), "fetched", shard.name)
    if copy != source and copy.exists() and shard.matches(copy.read_bytes()):
        return Path(copy)
    with storage.reading(source) as file:
        content = file.read()
    if not shard.matches(content):
        raise UserError(f"{source} is damaged. Delete it, and run `wideattn prepare` again.")
    if copy != source:
        storage.write(copy, content)
    return Path(copy)
