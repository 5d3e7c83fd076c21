"""Prefix products in a finite group (Merrill and Sabharwal, arXiv 2503.03961)."""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np
from jaxtyping import Int

from wideattn.config.data import DataConfig
from wideattn.data.source import Example, Sequences, Signature, Source, generated_sizes
from wideattn.data.task import Task

NOT_SOLVABLE = ("a5", "s5")


def permutations(group: str) -> list[tuple[int, ...]]:
    """In lexicographic order, so 0 is the identity."""
    return [
        order
        for order in itertools.permutations(range(int(group[1:])))
        if group[0] == "s" or sum(x > y for x, y in itertools.combinations(order, 2)) % 2 == 0
    ]


@cache
def products(group: str) -> Int[np.ndarray, "elements elements"]:
    """`a * b` applies a, then b."""
    kind, n = group[0], int(group[1:])
    if kind == "z":
        return np.add.outer(np.arange(n), np.arange(n)) % n
    elements = permutations(group)
    index = {element: number for number, element in enumerate(elements)}
    return np.array([[index[tuple(b[k] for k in a)] for b in elements] for a in elements])


def signature(config: DataConfig) -> Signature:
    order = len(products(config.group))
    return Signature(order + 1, order)


def draw(
    config: DataConfig, rng: np.random.Generator, shape: tuple[int, int]
) -> tuple[Sequences, Sequences]:
    """Uniform elements as tokens, and at each position the product so far."""
    table = products(config.group)
    elements = rng.integers(len(table), size=shape)
    so_far = itertools.accumulate(elements.T, lambda left, right: table[left, right])
    return (elements + 1).astype(np.uint16), np.stack(list(so_far), 1).astype(np.int32)


def read(config: DataConfig) -> Source:
    sizes = generated_sizes(config, train=2000)

    def examples() -> Iterator[Example]:
        rng = np.random.default_rng(config.seed)
        for split, size in sizes.items():
            for tokens, targets in zip(*draw(config, rng, (size, config.length)), strict=True):
                yield Example(split, (tokens,), targets=targets)

    solvable = "" if config.group in NOT_SOLVABLE else ", a solvable group"
    origin = f"prefix products in {config.group.upper()}{solvable}, drawn afresh for every step"
    labels = list(map(str, range(len(products(config.group)))))
    return Source(examples(), labels, origin, size=sum(sizes.values()))


TASK = Task(
    read,
    signature,
    options=("group",),
    per_position=True,
    metrics=("accuracy",),
    fresh=draw,
    tracks_state=True,
)
