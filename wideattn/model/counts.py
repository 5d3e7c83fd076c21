"""A model's parameters, and the FLOPs of its matrix products."""

from functools import lru_cache

from wideattn.model import blocks, tables
from wideattn.model.architecture import Architecture
from wideattn.model.heads import HEADS
from wideattn.model.weights import Blueprint


@lru_cache
def parameters(config: Architecture) -> int:
    blueprint = Blueprint(config)
    return sum(blueprint.variables[name].size for name in blueprint.trainable)


@lru_cache
def forward_flops(config: Architecture, fast: bool) -> int:
    """For one full-length example. With `fast`, the last block computes one row."""
    block, n = blocks.type_of(config.block), config.longest
    every_row = block.multiply_adds(config, n)
    last = block.multiply_adds(config, n, first_row=True) if fast else every_row
    encoder = (len(config.order) - 1) * every_row + last
    return 2 * (config.inputs * encoder + HEADS[config.head].multiply_adds(config))


def step_flops(config: Architecture, batch: int) -> int:
    """The backward pass takes twice the forward's. Recomputation is not counted."""
    rows, dropout = batch * config.inputs, config.dropout > 0
    if config.reads_one_row and tables.are_cheaper(config, rows, config.longest, dropout):
        return 3 * _by_tables(config, batch, frozen=False)
    return 3 * batch * forward_flops(config, config.reads_one_row)


def inference_flops(config: Architecture, batch: int) -> int:
    if tables.worth_freezing(config):
        return _by_tables(config, batch, frozen=True)
    return batch * forward_flops(config, config.reads_one_row)


def _by_tables(config: Architecture, batch: int, frozen: bool) -> int:
    width, heads, rows, n = config.width, config.heads, config.vocabulary + 1, config.longest
    probes = 2 * width * heads * config.head_dim
    building = 0 if frozen else probes + width * (rows * n + (rows + n) * heads)
    saved = probes + width * heads * (n - rows)  # scores are looked up; tokens are summed
    return batch * (forward_flops(config, True) - 2 * config.inputs * saved) + 2 * building
