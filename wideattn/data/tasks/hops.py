"""k-hop induction (Sanford, Hsu and Telgarsky, arXiv 2402.09268), which one layer cannot do.

A hop goes from a position to the one that followed the last earlier occurrence of its symbol. The
first token gives k, and a position's target is the symbol that k hops reach. In `a b c a b a`, one
hop from the end reaches the second b, and another reaches c.
"""

import numpy as np
from jaxtyping import Int

from wideattn.config.data import DataConfig, Hops
from wideattn.data.source import UNSCORED, Sequences, Signature, Source, drawn
from wideattn.data.task import Task
from wideattn.data.tokens.tokenisers import numbered_tokens
from wideattn.data.tokens.vocabulary import Tokens, as_tokens
from wideattn.system.errors import UserError

_MOST_DRAWS = 1000


def signature(config: DataConfig) -> Signature:
    """Padding, the symbols, and then a token for each k."""
    return Signature(1 + config.symbols + len(config.hops), config.symbols)


def targets_of(strings: Sequences, hops: Int[np.ndarray, " examples"]) -> Sequences:
    """The symbol reached from each position, or `UNSCORED` if a hop finds no earlier one."""
    (count, n), rows = strings.shape, np.arange(len(strings))
    # Position n stands for nowhere, and leads to itself.
    hop, after_last = np.full((count, n + 1), n), np.full((count, strings.max() + 1), n)
    for i in range(n):
        hop[:, i] = after_last[rows, strings[:, i]]
        after_last[rows, strings[:, i]] = i + 1
    reached = np.tile(np.arange(n), (count, 1))
    for done in range(hops.max()):
        reached = np.where(done < hops[:, None], hop[rows[:, None], reached], reached)
    return np.pad(strings, ((0, 0), (0, 1)), constant_values=UNSCORED)[rows[:, None], reached]


def draw(
    config: DataConfig, rng: np.random.Generator, shape: tuple[int, int]
) -> tuple[Sequences, Sequences]:
    """A string with no target at all is drawn again."""
    count, length = shape
    asked = rng.integers(len(config.hops), size=count)
    tokens, targets = np.zeros(shape, int), np.full(shape, UNSCORED, np.int32)
    tokens[:, 0] = 1 + config.symbols + asked
    for _ in range(_MOST_DRAWS if length > 1 else 0):
        wanted = (targets == UNSCORED).all(1)
        if not wanted.any():
            return tokens, targets
        # Each symbol differs from the one before.
        changes = rng.integers(1, config.symbols, (wanted.sum(), length - 1))
        strings = rng.integers(config.symbols, size=(len(changes), 1)) + changes.cumsum(1)
        strings %= config.symbols
        tokens[wanted, 1:] = as_tokens(strings, config.symbols)
        targets[wanted, 1:] = targets_of(strings, np.array(config.hops)[asked[wanted]])
    raise UserError(
        f"A string of {length - 1} symbols is too short for {max(config.hops)} hop(s). Raise "
        "data.length, or lower data.hops or data.symbols. Leave train.curriculum off."
    )


def read(config: DataConfig) -> Source:
    examples = (
        one._replace(depth=config.hops[one.inputs[0][0] - 1 - config.symbols])
        for one in drawn(config, draw)
    )
    asked = ", ".join(map(str, config.hops))
    origin = f"k-hop induction with k = {asked}, drawn afresh for every step"
    labels = list(map(str, range(config.symbols)))
    return Source(examples, labels, origin)


def parse(text: str, config: DataConfig) -> Tokens:
    """k, and then the symbols as numbers from 0."""
    first, *rest = text.replace(",", " ").split() or [""]
    if not first.isdecimal() or int(first) not in config.hops:
        raise ValueError(f"it must start with the number of hops, one of {list(config.hops)}")
    asked = 1 + config.symbols + config.hops.index(int(first))
    return np.append(asked, numbered_tokens(" ".join(rest), config.symbols))


TASK = Task(
    read,
    signature,
    options=tuple(Hops.model_fields),
    per_position=True,
    metrics=("accuracy",),
    fresh=draw,
    baselines=("previous token", "commonest so far"),
    parse=parse,
    explainable=False,
    depth_name="hops",
)
