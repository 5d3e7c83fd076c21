"""`wideattn logdepth`: the longest input that a constructed model solves, by its loops.

The paper's models have (0, 8, 9) layers for languages and (17, 2, 1) for graphs, before, in and
after the loop. These have (0, 1, 0) and (1, 1, 1), since they are given positions as a table, grow
wider with the longest input, and have no norm.

`logdepth.csv` holds the numbers of the figure in `report.html`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool
from scipy.sparse.csgraph import connected_components

from wideattn.system.console import progress
from wideattn.theory import graphs, regular
from wideattn.theory.automata import Automaton

Row = dict[str, Any]
Adjacency = Bool[np.ndarray, "nodes nodes"]


def of_language(
    name: str, automaton: Automaton, length: int, samples: int, rng: np.random.Generator
) -> Iterator[Row]:
    """The model is causal and answers at every position, so a string tests all its prefixes."""
    model = regular.construct(automaton, length)
    symbols = automaton.strings(samples, length, rng)
    expected = automaton.answers(symbols)
    for loops in _loops(name, length):
        right = model.answers(regular.tokens_of(symbols), loops)[:, 1:] == expected
        yield _row(name, loops, loops, right.mean(0))


def of_graphs(nodes: int, samples: int, rng: np.random.Generator) -> Iterator[Row]:
    """Every pair of nodes of every graph, against SciPy."""
    model, sizes = graphs.construct(nodes), range(1, nodes + 1)
    drawn = [graph for size in sizes for graph in random_graphs(size, samples, rng)]
    tokens = np.stack([np.pad(graphs.tokens_of(g), (0, nodes**2 - g.size)) for g in drawn])
    components = (connected_components(graph)[1] for graph in drawn)
    expected = [(part[:, None] == part)[graphs.entries(len(part))] for part in components]
    for loops in _loops("connectivity", nodes - 1):
        found = model.answers(tokens, loops)
        right = [
            (got[: len(want)] == want).mean() for got, want in zip(found, expected, strict=True)
        ]
        yield _row("connectivity", loops, loops + 2, np.reshape(right, (nodes, -1)).mean(1))


def random_graphs(nodes: int, count: int, rng: np.random.Generator) -> Iterator[Adjacency]:
    """A path through every node; then in turn broken paths, and graphs of 0.5 to 3 edges a node."""
    for number in range(count):
        order, graph = rng.permutation(nodes), np.zeros((nodes, nodes), bool)
        if number % 2:
            graph = np.triu(rng.random(graph.shape) < rng.uniform(0.5, 3) / nodes, 1)
        else:
            graph[order[:-1], order[1:]] = (rng.random(nodes - 1) > 0.1) | (number == 0)
        yield graph | graph.T


def _loops(name: str, longest: int) -> Iterator[int]:
    most = max((longest - 1).bit_length(), 1)
    with progress(name, most) as update:
        for loops in range(1, most + 1):
            yield loops
            update(loops)


def _row(problem: str, loops: int, depth: int, by_size: np.ndarray) -> Row:
    return {
        "problem": problem,
        "loops": loops,
        "depth": depth,
        "longest_solved": int(np.argmin(np.append(by_size, 0) == 1)),
        "longest_tried": len(by_size),
        "accuracy": by_size.mean(),
    }
