"""Training batches, each a function of (seed, step)."""

from typing import Any, NamedTuple

import grain
import numpy as np
from jaxtyping import Int

from wideattn.data.dataset import Split


class Batch(NamedTuple):
    tokens: Int[Any, "batch length"]
    labels: Int[Any, " batch"]


def training_batches(
    split: Split, size: int, seed: int, steps: range, rows: Any = slice(None)
) -> grain.DatasetIterator:
    """Every epoch is a new shuffle. A host reads only its own `rows` of each batch."""

    def read(examples: Int[np.ndarray, " batch"]) -> Batch:
        return Batch(split.tokens(examples[rows]), split.labels[examples[rows]])

    order = grain.MapDataset.range(len(split)).shuffle(seed).repeat().batch(size)
    batches = order.slice(slice(steps.start, steps.stop)).map(read)
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=16)))
