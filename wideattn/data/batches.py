"""Training batches, each a function of (seed, step)."""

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

    def read(examples: Int[np.ndarray, " batch"]) -> Batch:
        own = examples[rows]
        return Batch(split.tokens(own), split.labels[own], weights[own])

    order = grain.MapDataset.range(len(split)).shuffle(seed).repeat().batch(size)
    batches = order.slice(slice(steps.start, steps.stop)).map(read)
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=16)))
