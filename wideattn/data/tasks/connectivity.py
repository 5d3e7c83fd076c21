"""Are two nodes of a graph connected? The input is those two, and then the edges as pairs.

A graph is two paths of equal length, and a third through the remaining nodes. The question names
both ends of one path, or an end of each. So the graphs of both answers are alike, degrees
included, and only following the path tells them apart.
"""

from collections.abc import Iterator

import numpy as np

from wideattn.config.data import DataConfig, Graphs
from wideattn.data.source import Example, Signature, Source, Tokens, generated_sizes
from wideattn.data.task import Task
from wideattn.system.errors import UserError


def signature(config: DataConfig) -> Signature:
    return Signature(config.nodes + 1, 2)


def read(config: DataConfig) -> Source:
    if config.length < (needed := 2 * config.nodes - 2):
        raise UserError(
            f"Graphs of data.nodes = {config.nodes} need a data.length of {needed} or more."
        )
    sizes = generated_sizes(config, train=96_000)

    def examples() -> Iterator[Example]:
        rng = np.random.default_rng(config.seed)
        for split, size in sizes.items():
            for number in range(size):  # every path length has both answers equally often
                turn, connected = divmod(number, 2)
                edges = 1 + turn % (config.nodes // 2 - 1)
                tokens = question(rng, config.nodes, edges, bool(connected))
                yield Example(split, (tokens,), connected, edges)

    origin = f"connectivity in generated graphs of {config.nodes} nodes"
    return Source(examples(), ["apart", "connected"], origin, size=sum(sizes.values()))


def question(rng: np.random.Generator, nodes: int, edges: int, connected: bool) -> Tokens:
    paths = np.split(rng.permutation(nodes) + 1, [edges + 1, 2 * edges + 2])
    pairs = np.concatenate([np.stack([path[:-1], path[1:]], 1) for path in paths])
    ends = paths[0][0], paths[0 if connected else 1][-1]
    return np.append(ends, rng.permuted(rng.permutation(pairs), axis=1))


TASK = Task(read, signature, options=tuple(Graphs.model_fields), depth_name="path length")
