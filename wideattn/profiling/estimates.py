"""Memory, traffic and least time of a step or a token, by formula, where no compiler can say."""

import math
from collections import Counter

from wideattn.config.train import TrainConfig
from wideattn.model import blocks, counts
from wideattn.model.architecture import Architecture
from wideattn.parallel.pipeline import idle_share
from wideattn.parallel.sizes import Sizes
from wideattn.profiling.chips import Chip
from wideattn.profiling.roofline import Traffic
from wideattn.training.spec import RunSpec

_ITEM_SIZE = {"float32": 4, "bfloat16": 2}


def weight_bytes(config: Architecture, sizes: Sizes) -> float:
    """The weights on one chip, as if every parameter split over every axis."""
    return 4 * counts.parameters(config) / (sizes.fsdp * sizes.tensor * sizes.pipeline)


def _tokens(config: Architecture, train: TrainConfig, sizes: Sizes) -> float:
    """The tokens that one chip holds at a time."""
    return (
        train.batch / train.accumulate / (sizes.data * sizes.fsdp) * config.inputs * config.longest
    )


def memory(spec: RunSpec) -> float:
    config, train, sizes = spec.architecture, spec.train, spec.sizes
    held = state_bytes(config, train, sizes)
    if spec.teacher:
        held += weight_bytes(spec.teacher, sizes) * _ITEM_SIZE[config.dtype] / 4
    if config.pool == "none":  # the logits that are held at a time and their gradient, in float32
        most_rows = spec.objective.most_rows(config.classes, spec.execution.platform)
        held += 8 * config.classes * min(_tokens(config, train, sizes), most_rows)
    return held + activation_bytes(config, train, sizes, spec.execution.remat)


def state_bytes(config: Architecture, train: TrainConfig, sizes: Sizes) -> float:
    """Weights, best weights, two moments and gradients, and the gradients' sum if there is one."""
    return (6 if train.accumulate > 1 else 5) * weight_bytes(config, sizes)


def activation_bytes(config: Architecture, train: TrainConfig, sizes: Sizes, remat: bool) -> float:
    """What the backward pass keeps."""
    a_layer = (
        8 * config.width + (4 * config.heads * config.head_dim + 5 * config.mlp_dim) / sizes.tensor
    )
    layers = config.in_training.full_layers / sizes.pipeline
    kept = 4 * config.width + layers * a_layer
    if remat:  # each layer's input, and one layer in full
        kept = 4 * config.width + layers * config.width + min(layers, 1) * a_layer
    if config.denoising:  # the tokens' logits and their gradient, in float32
        kept += 8 * config.vocabulary / _ITEM_SIZE[config.dtype]
    return _ITEM_SIZE[config.dtype] * _tokens(config, train, sizes) * kept


def traffic(spec: RunSpec) -> Traffic:
    config, train, sizes = spec.architecture.in_training, spec.train, spec.sizes
    weights, microbatches = weight_bytes(config, sizes), spec.microbatches
    stream = _ITEM_SIZE[config.dtype] * _tokens(config, train, sizes) * config.width
    ticks = microbatches + sizes.pipeline - 1
    # Two a layer forwards and two backwards. A last layer of one row sums one gradient in full.
    sums = 4 * config.full_layers // sizes.pipeline + config.reads_one_row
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


def least_step_seconds(spec: RunSpec, chip: Chip) -> float:
    """The products at the chip's peak, or one read and write of the state. Collectives are free."""
    busy = 1 - idle_share(spec.sizes.pipeline, spec.microbatches)
    products = spec.step_flops / (spec.sizes.devices * chip.flops * busy)
    return max(products, 6 * weight_bytes(spec.architecture, spec.sizes) / chip.bandwidth)


def least_inference_seconds(config: Architecture, batch: int, chip: Chip) -> float:
    """The products at one chip's peak, or one read of the layers' weights."""
    weights = _ITEM_SIZE[config.dtype] * counts.block_parameters(config) * config.layers
    return max(counts.inference_flops(config, batch) / chip.flops, weights / chip.bandwidth)


def cache_bytes(config: Architecture, sizes: Sizes, batch: int) -> float:
    """The cache that one chip holds for full examples."""
    examples = math.ceil(batch / (sizes.data * sizes.fsdp))
    return _ITEM_SIZE[config.dtype] * examples * counts.cache_entries(config) / sizes.tensor


def least_token_seconds(config: Architecture, sizes: Sizes, batch: int, chip: Chip) -> float:
    """A token passes the layers in turn, so only the tensor axis shares out a layer's weights."""
    examples = math.ceil(batch / (sizes.data * sizes.fsdp))
    layers = counts.block_parameters(config) * len(config.order) / sizes.tensor
    weights = _ITEM_SIZE[config.dtype] * (layers + config.width * config.classes)
    products = examples * counts.token_flops(config) / sizes.tensor / chip.flops
    return max(products, (weights + cache_bytes(config, sizes, batch)) / chip.bandwidth)


def token_collectives(config: Architecture, sizes: Sizes) -> int:
    """The collectives of the tensor axis, for one token."""
    if sizes.tensor == 1:
        return 0
    return blocks.type_of(config.block).sums_in_turn * len(config.order)
