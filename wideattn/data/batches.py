"""Training batches, each a function of (seed, step)."""

from functools import lru_cache
from typing import Any, NamedTuple

import grain
import numpy as np
from jaxtyping import Float, Int

from wideattn.data.dataset import Split
from wideattn.metrics import example_weights


class Batch(NamedTuple):
    tokens: Int[Any, "batch length"]
    labels: Int[Any, " batch"]
    weights: Float[Any, " batch"]
    """Of each example in the loss."""


def training_batches(
    split: Split,
    size: int,
    seed: int,
    steps: range,
    rows: Any = slice(None),
    balanced: bool = False,
) -> grain.DatasetIterator:
    """Every epoch is a new shuffle. A host reads only its own `rows` of each batch."""
    weights = example_weights(split.labels, balanced).astype(np.float32)

    @lru_cache(2)
    def shuffled(epoch: int) -> Int[np.ndarray, " examples"]:
        # Grain's own shuffle costs about a millisecond a batch, more than a step on an accelerator.
        return np.random.default_rng([seed, epoch]).permutation(len(split))

    def read(step: int) -> Batch:
        epochs, places = np.divmod(step * size + np.arange(size)[rows], len(split))
        own = np.concatenate([shuffled(e)[places[epochs == e]] for e in np.unique(epochs)])
        return Batch(split.tokens(own), split.labels[own], weights[own])

    batches = grain.MapDataset.source(steps).map(read)
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=64)))
