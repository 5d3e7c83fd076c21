"""What a task's reader hands over: a stream of examples, and the names of their labels."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from wideattn.config.data import DataConfig
from wideattn.data.tokens.vocabulary import Tokens

SPLITS = ("train", "validation", "test")
READER = 2
"""Raise it when the same files would give other examples, splits or tokens. It keys the cache."""
# What public data sets call them.
SPLIT_NAMES = {name: name for name in SPLITS} | dict.fromkeys(
    ("val", "valid", "dev", "eval"), "validation"
)

Sequences = Int[np.ndarray, "examples length"]
Draw = Callable[[DataConfig, np.random.Generator, tuple[int, int]], tuple[Sequences, Sequences]]
UNSCORED = -1
"""The target -1, of padding and of a position that has none."""


class Example(NamedTuple):
    """`Example(split, inputs, label)`, whose split is "train", "validation" or "test"."""

    split: str
    inputs: tuple[Any, ...]
    """One or two, uncut: strings for a text task, and otherwise tokens, none of which is 0."""
    label: int = 0
    depth: int = 0
    """Of nesting, or the length of a path, where a task has any."""
    group: str | None = None
    """Examples that share it stay in one split."""
    place: int | None = None
    """Its number in its own file, from 0. By default, its number in the whole stream."""
    targets: Tokens | None = None
    """In place of a label: a class for each token, or `UNSCORED`."""


class Source(NamedTuple):
    """`Source(examples, labels, origin)`: a task's examples, and the names of their labels."""

    examples: Iterable[Example]
    """A validation or test split that is missing is held out of train."""
    labels: list[str]
    origin: str
    """For reports: what the data is. No path."""
    ordered: bool = True
    """False if an archive and its folder give the examples in different orders."""
    size: int | None = None
    """If it is known beforehand, for a progress bar."""


class Signature(NamedTuple):
    """`Signature(vocabulary, classes, inputs=1)`: what a model has to know. Pairs have 2 inputs."""

    vocabulary: int
    classes: int
    inputs: int = 1
    separator: int = 0
    """The token that ends each text, if the tokeniser joins a pair into one sequence."""


def generated_sizes(config: DataConfig, train: int) -> dict[str, int]:
    """The test set comes first, so that it does not change with the size of the training set."""
    held_out = config.eval_examples or 2000
    return {"test": held_out, "validation": held_out, "train": config.train_examples or train}


def drawn(config: DataConfig, draw: Draw) -> Iterator[Example]:
    """The stored examples of a task that trains on fresh ones."""
    rng = np.random.default_rng(config.seed)
    for split, size in generated_sizes(config, train=2000).items():
        for tokens, targets in zip(*draw(config, rng, (size, config.length)), strict=True):
            yield Example(split, (tokens,), targets=targets)
