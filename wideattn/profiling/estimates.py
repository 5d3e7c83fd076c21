"""A training step's memory, traffic and least time by formula, where no compiler can say."""

from collections import Counter

from wideattn.config.schema import TrainConfig
from wideattn.model import counts
from wideattn.model.architecture import Architecture
from wideattn.parallel.pipeline import idle_share
from wideattn.parallel.sizes import Sizes
from wideattn.profiling.chips import Chip
from wideattn.profiling.communication import Traffic

_ITEM_SIZE = {"float32": 4, "bfloat16": 2}


def weight_bytes(a: Architecture, sizes: Sizes) -> float:
    """On one chip, as if every parameter split over every axis."""
    return 4 * counts.parameters(a) / (sizes.fsdp * sizes.tensor * sizes.pipeline)


def _tokens(a: Architecture, train: TrainConfig, sizes: Sizes) -> float:
    """That one chip holds at a time."""
    return train.batch / train.accumulate / (sizes.data * sizes.fsdp) * a.inputs * a.longest


def memory(a: Architecture, train: TrainConfig, sizes: Sizes) -> float:
    """Weights, best weights, two moments and gradients, and what the backward pass keeps."""
    a_layer = 8 * a.width + (4 * a.heads * a.head_dim + 5 * a.mlp_dim) / sizes.tensor
    layers = a.full_layers / sizes.pipeline
    kept = 4 * a.width + (
        layers * a.width + min(layers, 1) * a_layer if a.remat else layers * a_layer
    )
    return 5 * weight_bytes(a, sizes) + _ITEM_SIZE[a.dtype] * _tokens(a, train, sizes) * kept


def traffic(a: Architecture, train: TrainConfig, sizes: Sizes, microbatches: int) -> Traffic:
    weights = weight_bytes(a, sizes)
    stream = _ITEM_SIZE[a.dtype] * _tokens(a, train, sizes) * a.width
    ticks = microbatches + sizes.pipeline - 1
    # Two a layer forwards and two backwards. A last layer of one row sums one gradient in full.
    sums = 4 * a.full_layers // sizes.pipeline + a.reads_one_row
    collectives: Counter[str] = Counter()
    size = 0.0
    for axis, kind, count, each in (
        (sizes.data, "all-reduce", 1, weights),
        (sizes.fsdp, "all-gather", 2, weights * sizes.fsdp),
        (sizes.fsdp, "reduce-scatter", 1, weights),
        (sizes.tensor, "all-reduce", sums * ticks, stream / microbatches),
        (sizes.pipeline, "collective-permute", 2 * ticks, stream / microbatches),
    ):
        if axis > 1:
            collectives[kind] += count * train.accumulate
            size += count * train.accumulate * each
    return Traffic(collectives, round(size))


def least_step_seconds(
    a: Architecture, train: TrainConfig, sizes: Sizes, microbatches: int, chip: Chip
) -> float:
    """The products at the chip's peak, or one read and write of the state. Collectives are free."""
    chips = sizes.data * sizes.fsdp * sizes.tensor * sizes.pipeline
    busy = 1 - idle_share(sizes.pipeline, microbatches)
    products = counts.step_flops(a, train.batch) / (chips * chip.flops * busy)
    return max(products, 6 * weight_bytes(a, sizes) / chip.bandwidth)
