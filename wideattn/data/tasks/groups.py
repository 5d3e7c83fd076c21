"""Prefix products in a finite group (Merrill and Sabharwal, arXiv 2503.03961)."""

import itertools
from functools import cache

import numpy as np
from jaxtyping import Int

from wideattn.config.data import DataConfig, Groups
from wideattn.config.schema import Study
from wideattn.data.source import UNSCORED, Example, Sequences, Signature, Source, drawn
from wideattn.data.task import Task
from wideattn.data.tokens.tokenisers import numbered_tokens
from wideattn.data.tokens.vocabulary import Tokens, as_ids, as_tokens
from wideattn.system.errors import UserError

NOT_SOLVABLE = ("a5", "s5")


def permutations(group: str) -> list[tuple[int, ...]]:
    """The group's elements in lexicographic order, so that 0 is the identity."""
    return [
        order
        for order in itertools.permutations(range(int(group[1:])))
        if group[0] == "s" or sum(x > y for x, y in itertools.combinations(order, 2)) % 2 == 0
    ]


@cache
def products(group: str) -> Int[np.ndarray, "elements elements"]:
    """The multiplication table, in which `a * b` applies a and then b."""
    kind, n = group[0], int(group[1:])
    if kind == "z":
        return np.add.outer(np.arange(n), np.arange(n)) % n
    elements = permutations(group)
    index = {element: number for number, element in enumerate(elements)}
    return np.array([[index[tuple(b[k] for k in a)] for b in elements] for a in elements])


def signature(config: DataConfig) -> Signature:
    order = len(products(config.group))
    return Signature(order + 2 if config.chain else order + 1, order)


def chain_points(config: DataConfig) -> Int[np.ndarray, " chain_and_answer"]:
    """How many elements each written product covers. The last is the answer."""
    return np.arange(1, config.chain + 2) * config.length // (config.chain + 1)


def _prefix_products(table: np.ndarray, elements: Sequences) -> Sequences:
    so_far = itertools.accumulate(elements.T, lambda left, right: table[left, right])
    return np.stack(list(so_far), 1)


def draw(
    config: DataConfig, rng: np.random.Generator, shape: tuple[int, int]
) -> tuple[Sequences, Sequences]:
    """Uniform elements as tokens, and at each position the product so far."""
    if config.chain:
        return _draw_with_chain(config, rng, shape)
    table = products(config.group)
    elements = rng.integers(len(table), size=shape)
    return as_tokens(elements, len(table)), _prefix_products(table, elements)


def _draw_with_chain(
    config: DataConfig, rng: np.random.Generator, shape: tuple[int, int]
) -> tuple[Sequences, Sequences]:
    """The elements, a token that starts the chain, and the chain, each predicting the next.

    A step of the chain covers one stretch of the elements. An element's target is the product of
    its stretch so far, which is the same help that a model without a chain gets.
    """
    (count, n), table, points = shape, products(config.group), chain_points(config)
    elements = rng.integers(len(table), size=(count, config.length))
    stretches = np.split(elements, points[:-1], 1)
    # A curriculum's stage n asks for products of n factors, the last written one among them. The
    # rest of a stretch is the identity, so that every token keeps its place.
    for stretch in stretches:
        stretch[:, max(n - 1, 1) :] = 0
    written = _prefix_products(table, elements)[:, points - 1]
    start = np.full((count, 1), len(table))  # the id after the elements'
    tokens = as_tokens(np.hstack([elements, start, written[:, :-1]]), len(table) + 1)
    targets = np.hstack([*(_prefix_products(table, stretch) for stretch in stretches), written])
    return tokens, targets


def parse(text: str, config: DataConfig) -> Tokens:
    """The tokens of typed elements. Before a chain, a short input is filled with the identity."""
    tokens = numbered_tokens(text, len(products(config.group)))
    if not config.chain or not len(tokens):
        return tokens
    if len(tokens) > config.length:
        raise ValueError(f"the chain follows {config.length} elements, and it has {len(tokens)}")
    order, identities = len(products(config.group)), [0] * (config.length - len(tokens))
    return np.append(tokens, as_tokens([*identities, order], order + 1))


def read(config: DataConfig) -> Source:
    def scored(example: Example) -> Example:
        if config.chain and example.targets is not None:  # only what the model writes is scored
            example.targets[: config.length] = UNSCORED
        return example

    solvable = "" if config.group in NOT_SOLVABLE else ", a solvable group"
    origin = f"prefix products in {config.group.upper()}{solvable}, drawn afresh for every step"
    labels = list(map(str, range(len(products(config.group)))))
    return Source(map(scored, drawn(config, draw)), labels, origin)


class GroupTask(Task):
    def check(self, study: Study) -> None:
        super().check(study)
        data, timed = study.data, [*study.profile.lengths, study.profile.typical_length]
        if not data.chain:
            return
        if data.chain >= data.length:
            raise UserError(
                f"data.chain = {data.chain} is too long: {data.length} elements have only "
                f"{data.length - 1} prefix products before the answer. Lower it, or raise "
                "data.length."
            )
        if any(length <= data.chain + 1 for length in timed if length):
            raise UserError(
                f"A profile's length includes the chain, so it must be at least {data.chain + 2}. "
                "Raise profile.lengths or profile.typical_length."
            )
        if not study.model.causal:
            raise UserError(
                "data.chain needs model.causal = true, or the model would read its targets."
            )
        if study.train.denoise:
            raise UserError(
                "data.chain cannot be combined with train.denoise. Set one of them to 0."
            )


TASK = GroupTask(
    read,
    signature,
    options=tuple(Groups.model_fields),
    per_position=True,
    metrics=("accuracy",),
    fresh=draw,
    parse=parse,
    spell=lambda tokens: " ".join(map(str, as_ids(tokens))),
    tracks_state=True,
)
