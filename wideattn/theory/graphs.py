"""A (1, 1, 1) looped Transformer that finds which nodes reach which, by repeated squaring.

A token is an entry (i, j) of the adjacency matrix, with ones on the diagonal. The first layer gives
each token its whole row i. A loop replaces row i by the union of the rows that it marks, which
squares the Boolean matrix. The last layer reads entry j of the row.
"""

import numpy as np
from jaxtyping import Bool, Int

from wideattn.model.settings.definition import LoopConfig
from wideattn.theory.wiring import Construction, Layer, assemble, channels, linear, threshold


def entries(nodes: int) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]:
    """Ordered by max(i, j), so that a position means the same entry in a graph of any size."""
    i, j = np.indices((nodes, nodes)).reshape(2, -1)
    order = np.argsort(np.maximum(i, j), kind="stable")
    return i[order], j[order]


def tokens_of(adjacency: Bool[np.ndarray, "nodes nodes"]) -> Int[np.ndarray, " n"]:
    return 1 + (adjacency | np.eye(len(adjacency), dtype=bool))[entries(len(adjacency))]


def construct(most_nodes: int) -> Construction:
    n = most_nodes
    c = channels(i=n, j=n, edge=1, row=n, mean=n, answer=1)
    one, row, mean = c["one"], c["row"], c["mean"]
    # A mean over up to n rows is 0, or at least 1 / n.
    union = [*threshold(mean, one, row, gap=1 / n), *linear(row, -row), *linear(mean, -mean)]
    pick = threshold(row + c["j"] - one, one, c["answer"].repeat(n, 0))
    layers = [
        Layer(np.vstack([c["i"], one]), np.vstack([c["i"], c["edge"]]), c["j"], mean, union),
        Layer(row, c["i"], row, mean, union),
        Layer(one, one, c["zero"], c["zero"], pick),
    ]
    i, j = entries(n)
    tokens = np.vstack([0 * one, 0 * one, c["edge"]])
    logits = np.vstack([one / 2, c["answer"]])
    loop = LoopConfig(before=1, after=1)
    return assemble(c, tokens, c["i"][i] + c["j"][j], layers, logits, False, loop)
