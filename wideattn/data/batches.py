"""Training batches, each a function of (seed, step)."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import grain
import numpy as np
from jaxtyping import Float, Int

from wideattn.config.train import TrainConfig
from wideattn.data.dataset import Dataset, Split
from wideattn.data.tasks import task_of
from wideattn.metrics import example_weights


class Batch(NamedTuple):
    tokens: Int[Any, "batch length"]
    targets: Int[Any, "batch *length"]
    weights: Float[Any, " batch"]
    """Of each example in the loss."""


def batches_for(
    data: Dataset, train: TrainConfig, seed: int, steps: range, rows: Any = slice(None)
) -> Iterator[Batch]:
    if not (draw := task_of(data.config.task).fresh):
        balanced = train.class_weight == "balanced"
        return training_batches(data.train, train.batch, seed, steps, rows, balanced)
    longest = data.config.length
    lengths = [longest]
    if train.curriculum:
        lengths = [2**power for power in range(1, (longest - 1).bit_length())] + lengths

    def read(step: int) -> Batch:
        # The 1 keeps these draws apart from those of the held-out sets.
        rng = np.random.default_rng([seed, step, data.config.seed, 1])
        shape = train.batch, lengths[step * len(lengths) // train.steps]
        tokens, targets = draw(data.config, rng, shape)
        weights = np.ones(train.batch, np.float32)
        return Batch(tokens[rows].astype(np.uint16), targets[rows].astype(np.int32), weights[rows])

    return _prefetched(read, steps)


def training_batches(
    split: Split,
    size: int,
    seed: int,
    steps: range,
    rows: Any = slice(None),
    balanced: bool = False,
) -> Iterator[Batch]:
    """Every epoch is a new shuffle. A host reads only its own `rows` of each batch."""
    weights = example_weights(split.labels, balanced).astype(np.float32)

    @lru_cache(2)
    def shuffled(epoch: int) -> Int[np.ndarray, " examples"]:
        # Grain's own shuffle costs about a millisecond a batch, more than a step on an accelerator.
        return np.random.default_rng([seed, epoch]).permutation(len(split))

    def read(step: int) -> Batch:
        epochs, places = np.divmod(step * size + np.arange(size)[rows], len(split))
        own = np.concatenate([shuffled(e)[places[epochs == e]] for e in np.unique(epochs)])
        return Batch(split.tokens(own), split.targets(own), weights[own])

    return _prefetched(read, steps)


def _prefetched(read: Callable[[int], Batch], steps: range) -> Iterator[Batch]:
    batches = grain.MapDataset.source(steps).map(read)
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=64)))
