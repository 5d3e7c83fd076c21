"""One looped causal layer that runs an automaton over 2^loops symbols, at every position.

Each position holds the map of states that a stretch of symbols ending there amounts to, and points
at the position before that stretch. A loop fetches what it points at, composes the two maps, and
takes over the fetched pointer. So the stretch doubles. Position 0 is a start token, which holds the
identity and points at itself.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from wideattn.model.settings.definition import LoopConfig
from wideattn.system.errors import UserError
from wideattn.theory.automata import Automaton
from wideattn.theory.wiring import Construction, Layer, assemble, channels, linear, threshold

_MOST_PRODUCTS = 2**15


class _Code(NamedTuple):
    """Maps as bits. In a product, bit k is set if for some (i, j, k) bits i and j were."""

    symbols: Float[np.ndarray, "identity_and_symbols bits"]
    triples: Int[np.ndarray, "products 3"]
    logits: Float[np.ndarray, "classes bits"]


def tokens_of(symbols: Int[np.ndarray, "examples n"]) -> Int[np.ndarray, "examples start_and_n"]:
    return np.pad(symbols + 2, ((0, 0), (1, 0)), constant_values=1)


def construct(automaton: Automaton, longest: int) -> Construction:
    """For every length up to `longest`, which sets only the bits of an address."""
    code, bits = _smallest_code(automaton), longest.bit_length()
    size = code.symbols.shape[1]
    c = channels(address=bits, pointer=bits, next=bits, own=size, left=size)
    signs = 2 * (np.arange(longest + 1)[:, None] >> np.arange(bits) & 1) - 1
    positions = signs @ c["address"] + np.vstack([signs[:1], signs[:-1]]) @ c["pointer"]

    held, fetched = np.vstack([c["own"], c["pointer"]]), np.vstack([c["left"], c["next"]])
    i, j, k = code.triples.T
    mlp = [
        *threshold(c["left"][i] + c["own"][j] - c["one"], c["one"], c["own"][k]),
        *linear(c["next"], c["pointer"]),
        *linear(held, -held),
        *linear(fetched, -fetched),
    ]
    layer = Layer(c["pointer"], c["address"], held, fetched, mlp)
    tokens = np.pad(code.symbols, ((1, 0), (0, 0))) @ c["own"]
    return assemble(c, tokens, positions, [layer], code.logits @ c["own"], True, LoopConfig())


def _smallest_code(automaton: Automaton) -> _Code:
    """A map is a states × states matrix, or if there are few distinct maps, one of those."""
    states = automaton.moves.shape[1]
    generators = np.vstack([np.arange(states), automaton.moves])
    if maps := _closure(generators, int(min(states**3, _MOST_PRODUCTS) ** 0.5)):
        index, table = {one: number for number, one in enumerate(maps)}, np.array(maps)
        pairs = itertools.product(range(len(maps)), repeat=2)
        return _Code(
            np.eye(len(maps))[[index[tuple(move)] for move in generators]],
            np.array([(i, j, index[tuple(table[j][table[i]])]) for i, j in pairs]),
            np.eye(len(automaton.classes))[automaton.class_of(table)].T,
        )
    if states**3 > _MOST_PRODUCTS:
        raise UserError(
            f"An automaton of {states} states needs an MLP of {2 * states**3:,} units. The limit "
            f"is {round(_MOST_PRODUCTS ** (1 / 3))} states, unless its strings amount to at most "
            f"{int(_MOST_PRODUCTS**0.5)} distinct maps of the states."
        )
    p, q, r = np.indices([states] * 3).reshape(3, -1)
    return _Code(
        np.eye(states)[generators].reshape(len(generators), -1),
        np.stack([p * states + q, q * states + r, p * states + r], 1),
        automaton.classes.reshape(len(automaton.classes), -1).astype(float),
    )


def _closure(generators: Int[np.ndarray, "maps states"], most: int) -> list[tuple[int, ...]]:
    """The transition monoid, or nothing if it has more than `most` maps."""
    maps = list(dict.fromkeys(map(tuple, generators)))
    for one in maps:  # grows as it is read
        maps += [new for new in dict.fromkeys(map(tuple, generators[:, one])) if new not in maps]
        if len(maps) > most:
            return []
    return maps
