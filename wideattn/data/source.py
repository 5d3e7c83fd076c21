"""What a task's reader hands over: a stream of examples, and the names of their labels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Int

from wideattn.config.data import DataConfig

SPLITS = ("train", "validation", "test")
# What releases and users call them.
SPLIT_NAMES = {name: name for name in SPLITS} | dict.fromkeys(
    ("val", "valid", "dev", "eval"), "validation"
)

Tokens = Int[np.ndarray, " n"]


class Example(NamedTuple):
    split: str
    inputs: tuple[Any, ...]
    """One or two, uncut: strings for a text task, and otherwise tokens, none of which is 0.

    A task with a target at every position gives the tokens, and then the targets plus one.
    """
    label: int
    depth: int = 0
    """Of nesting, or the length of a path, where a task has any."""
    group: str | None = None
    """Examples that share it stay in one split."""
    place: int | None = None
    """Its number in its own file, from 0. By default, its number in the whole stream."""


class Source(NamedTuple):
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
    """What a model has to know of its task."""

    vocabulary: int
    classes: int
    inputs: int = 1


@dataclass(frozen=True)
class Task:
    read: Callable[[DataConfig], Source]
    signature: Signature | Callable[[DataConfig], Signature] | None
    """None if only the data can tell."""
    without_path: Literal["downloaded", "generated", "unavailable"]
    options: tuple[str, ...] = ()
    """The settings of [data] that it reads, beside the length, the seed and the two sizes."""
    text: Literal["byte", "word", "chosen"] | None = None
    """The tokens that its strings become, if it yields strings."""
    parse: Callable[[str, DataConfig], Tokens] | None = None
    """Otherwise, the tokens of an input as a user types it."""
    baselines: tuple[str, ...] = ()
    """Beside those that every task has."""
    fresh: Callable[[DataConfig, np.random.Generator, tuple[int, int]], tuple[Any, Any]] | None = (
        None
    )
    """Draws tokens and targets of a shape, for training that never sees an example twice."""

    def tokens(self, config: DataConfig) -> str | None:
        return config.tokens if self.text == "chosen" else self.text


def generated_sizes(config: DataConfig, train: int) -> dict[str, int]:
    """The test set comes first, so that it does not change with the size of the training set."""
    held_out = config.eval_examples or 2000
    return {"test": held_out, "validation": held_out, "train": config.train_examples or train}
