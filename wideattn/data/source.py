"""What a task's reader hands over: a stream of examples, and the names of their labels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from wideattn.config.schema import DataConfig

SPLITS = ("train", "validation", "test")
BYTE_VOCABULARY = 257

Tokens = Int[np.ndarray, " n"]


class Example(NamedTuple):
    split: str
    inputs: tuple[Tokens, ...]
    """Uncut. Token 0 is padding, so it does not occur."""
    label: int
    depth: int = 0
    """Of nesting, where a task has any."""


class Source(NamedTuple):
    examples: Iterable[Example]
    """Without validation examples, some are held out of train."""
    labels: list[str]
    origin: str
    """For reports: what the data is. No path."""


class Signature(NamedTuple):
    """What a model has to know of its task."""

    vocabulary: int
    classes: int


@dataclass(frozen=True)
class Task:
    read: Callable[[DataConfig], Source]
    signature: Signature
    baselines: tuple[str, ...] = ()
    """Beside those that every task has."""
    generated: bool = False
    """Without a path, the caps on examples say how many to make."""


def byte_tokens(data: bytes) -> Tokens:
    return np.frombuffer(data, np.uint8).astype(np.uint16) + 1
