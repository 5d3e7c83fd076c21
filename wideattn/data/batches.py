"""Training batches, each a function of (seed, step)."""

import itertools
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import grain
import numpy as np
from jaxtyping import Float, Int

from wideattn.config.train import TrainConfig
from wideattn.data import padding
from wideattn.data.dataset import Dataset
from wideattn.data.examples import Batch, Examples, Split
from wideattn.data.metrics import example_weights
from wideattn.data.tokens.tokenisers import UNKNOWN
from wideattn.data.tokens.vocabulary import token_type

_GROUPED_BATCHES = 50
_SAMPLED_BATCHES = 200
_READ_TOGETHER = 16
_WORD_DROPOUT = 0.25  # a word that occurs once is read as unknown one time in five


def batches_for(
    data: Dataset,
    train: TrainConfig,
    seed: int,
    steps: range,
    rows: Any = slice(None),
    lengths: list[int] | None = None,
) -> Iterator[Batch]:
    """A host reads only its own `rows` of each batch, which is padded to one of `lengths`."""
    if not (draw := data.task.fresh):
        return training_batches(
            data.train, train, seed, steps, rows, _unknown_chances(data), lengths
        )
    longest, dtype = data.config.length, token_type(data.signature.vocabulary)
    stages = [longest]
    if train.curriculum:
        stages = [2**power for power in range(1, (longest - 1).bit_length())] + stages

    def read(step: int) -> Batch:
        # The 1 keeps these draws apart from those of the held-out sets.
        rng = np.random.default_rng([seed, step, data.config.seed, 1])
        shape = train.batch, stages[step * len(stages) // train.steps]
        tokens, targets = draw(data.config, rng, shape)
        return {
            "tokens": tokens[rows].astype(dtype),
            "targets": targets[rows].astype(np.int32),
            "weights": np.ones(train.batch, np.float32)[rows],
        }

    return _prefetched(read, steps)


def training_batches(
    split: Split,
    train: TrainConfig,
    seed: int,
    steps: range,
    rows: Any = slice(None),
    unknown_chances: Float[np.ndarray, " vocabulary"] | None = None,
    lengths: list[int] | None = None,
) -> Iterator[Batch]:
    weights = np.broadcast_to(np.float32(1), len(split))
    if train.class_weight == "balanced":
        weights = example_weights(split.labels, balanced=True).astype(np.float32)
    examples_at, padded = _order(split, train, seed), lengths or padded_lengths(split, train)

    def read(step: int) -> Batch:
        examples = examples_at(step)
        # By the whole batch, so that all hosts run the same program.
        length = padding.fitting(padded, split.lengths[examples].max())
        own = examples[rows]
        batch = {"weights": weights[own]} | split.batch(own, length)  # a split may have its own
        if unknown_chances is not None:
            tokens = batch["tokens"]
            # Positions first, so that more padding changes no draw.
            shape = (length, train.batch, *tokens.shape[1:-1])
            draws = np.moveaxis(np.random.default_rng([seed, step, 3]).random(shape), 0, -1)[rows]
            tokens[draws < unknown_chances[tokens]] = UNKNOWN
        return batch

    return _prefetched(read, steps)


def _unknown_chances(data: Dataset) -> Float[np.ndarray, " vocabulary"] | None:
    """Each word's chance to be read as unknown, where training has no unknown word."""
    if not data.words or not data.config.train_unknown:
        return None
    counts = np.zeros(len(data.words), int)
    for chunk in data.train.chunks():
        counts += np.bincount(data.train.tokens(chunk).ravel(), minlength=len(counts))
    if counts[UNKNOWN]:
        return None
    chances = _WORD_DROPOUT / (_WORD_DROPOUT + counts)
    chances[0] = 0  # padding
    return chances


def padded_lengths(split: Split, train: TrainConfig, cpu_flops: float = 0) -> list[int]:
    """The same under every seed, so that runs share their programs."""
    examples_at = _order(split, train, seed=0)
    longest = [split.lengths[examples_at(step)].max() for step in range(_SAMPLED_BATCHES)]
    return padding.for_training(
        np.array(longest), split.width, train.steps * train.batch, cpu_flops
    )


def _order(split: Split, train: TrainConfig, seed: int) -> Callable[[int], Examples]:
    """Each step's examples. Every epoch is a new shuffle."""

    shuffled = lru_cache(2)(partial(split.order, seed))

    def stream(start: int, count: int) -> Examples:
        epochs, places = np.divmod(start + np.arange(count), len(split))
        return np.concatenate([shuffled(e)(places[epochs == e]) for e in np.unique(epochs)])

    if not train.group_lengths:
        return lambda step: stream(step * train.batch, train.batch)

    # No more than an epoch, or an example would meet its own copies.
    batches = max(min(_GROUPED_BATCHES, len(split) // train.batch), 1)

    @lru_cache(2)
    def grouped(window: int) -> Int[np.ndarray, "batches batch"]:
        examples = stream(window * batches * train.batch, batches * train.batch)
        lengths = np.minimum(split.lengths[examples], split.width)
        by_length = examples[np.argsort(lengths, kind="stable")].reshape(batches, train.batch)
        return np.random.default_rng([seed, window, 2]).permutation(by_length)

    return lambda step: grouped(step // batches)[step % batches]


def _prefetched(read: Callable[[int], Batch], steps: range) -> Iterator[Batch]:
    # Several steps an element, since Grain's handling of one takes a third of a millisecond.
    spans = [
        steps[start : start + _READ_TOGETHER] for start in range(0, len(steps), _READ_TOGETHER)
    ]
    batches = grain.MapDataset.source(spans).map(lambda span: [read(step) for step in span])
    ahead = grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)
    return itertools.chain.from_iterable(batches.to_iter_dataset(ahead))
