"""A model's parameters, and the FLOPs of its matrix products."""

import math
from typing import Any

import jax
import numpy as np
from flax import nnx

from wideattn.model import blocks, decoding, tables
from wideattn.model.architecture import Architecture
from wideattn.model.attention.kernels import COUNTED
from wideattn.model.embedding import EMBEDDINGS
from wideattn.model.execution import Context, Execution
from wideattn.model.heads import HEADS
from wideattn.model.weights import blueprint_of, is_stacked, remembered


def parameters(config: Architecture) -> int:
    blueprint = blueprint_of(config)
    return sum(blueprint.variables[name].size for name in blueprint.trainable)


def embedding_parameters(config: Architecture) -> int:
    variables = blueprint_of(config).variables
    return sum(one.size for name, one in variables.items() if name.startswith("embedding."))


def block_parameters(config: Architecture) -> int:
    """The parameters of one layer."""
    variables = blueprint_of(config).variables
    return sum(one.size for name, one in variables.items() if is_stacked(name)) // config.layers


def block_weights(config: Architecture) -> int:
    """The weights in all layers' matrices, which `hold = "params"` keeps equal."""
    blueprint = blueprint_of(config)
    stacked = (blueprint.variables[name] for name in blueprint.trainable if is_stacked(name))
    return sum(one.size for one in stacked if one.ndim > 2)


@remembered
def forward_flops(config: Architecture, fast: bool) -> int:
    """The FLOPs of one full-length example. With `fast`, the last block computes one row."""
    n = config.longest
    every_row = _of_block(config, n)
    last = _of_block(config, n, "first_row") if fast else every_row
    embedding = _traced(EMBEDDINGS[config.embedding], config, np.zeros((1, n), int))
    backbone = embedding + (len(config.order) - 1) * every_row + last
    features = np.zeros((1, config.inputs if config.has_cls else n, config.width), np.float32)
    return 2 * (config.inputs * backbone + _traced(HEADS[config.head], config, features))


def _of_block(config: Architecture, n: int, method: str = "__call__") -> int:
    x = jax.ShapeDtypeStruct((1, n, config.width), np.float32)  # in which nothing is padded
    context = Context(np.ones((1, n), bool), execution=Execution(kernel=COUNTED))  # type: ignore[arg-type]
    return _traced(blocks.type_of(config.block), config, x, context, method=method)


def _traced(kind: Any, config: Architecture, *inputs: Any, method: str = "__call__") -> int:
    """The multiply-adds in one call of a part of the model."""
    graph, state = nnx.split(nnx.eval_shape(lambda: kind(config, nnx.Rngs(0))))

    def call(state: nnx.State, *inputs: Any) -> Any:
        return getattr(nnx.merge(graph, state), method)(*inputs)

    return _multiply_adds(jax.make_jaxpr(call)(state, *inputs))


def _multiply_adds(jaxpr: Any) -> int:
    """The count in products and convolutions. A compiler's own count misses loops."""
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in contracted)
            total += equation.outvars[0].aval.size * terms
        elif equation.primitive.name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            channels = kernel.shape[equation.params["dimension_numbers"].rhs_spec[0]]
            total += equation.outvars[0].aval.size * kernel.size // channels
        inner = [value for value in equation.params.values() if hasattr(value, "eqns")]
        total += equation.params.get("length", 1) * sum(map(_multiply_adds, inner))
    return total


def step_flops(config: Architecture, batch: int) -> int:
    """The backward pass takes twice the forward's. Recomputation is not counted."""
    rows, dropout = batch * config.inputs, config.drops_embeddings > 0
    if config.denoising:
        of_tokens = 2 * rows * config.length * config.width * config.vocabulary
        return 3 * (batch * forward_flops(config, fast=False) + of_tokens)
    if config.reads_one_row and tables.are_cheaper(config, rows, config.longest, dropout):
        return 3 * _by_tables(config, batch, frozen=False)
    return 3 * batch * forward_flops(config, config.reads_one_row)


def inference_flops(config: Architecture, batch: int) -> int:
    if tables.worth_freezing(config):
        return _by_tables(config, batch, frozen=True)
    return batch * forward_flops(config, config.reads_one_row)


def token_flops(config: Architecture) -> int:
    """The FLOPs of decoding the last position of one example."""
    if not decoding.has_cache(config):
        return forward_flops(config, fast=False)
    n = max(config.length, 2)
    layer = _of_block(config, n) - _of_block(config, n - 1)
    embedding = _traced(EMBEDDINGS[config.embedding], config, np.zeros((1, 1), int))
    return 2 * (embedding + len(config.order) * layer + config.width * config.classes)


def cache_entries(config: Architecture) -> int:
    """The numbers cached for one full example. A looped layer has them for each repeat."""
    if not decoding.has_cache(config):
        return 0
    return 2 * len(config.order) * config.key_heads * config.head_dim * config.length


def _by_tables(config: Architecture, batch: int, frozen: bool) -> int:
    width, heads, rows, n = config.width, config.heads, config.vocabulary + 1, config.longest
    probes = 2 * width * heads * config.head_dim
    building = 0 if frozen else probes + width * (rows * n + (rows + n) * heads)
    saved = probes + width * heads * (n - rows)  # scores are looked up; tokens are summed
    return batch * (forward_flops(config, True) - 2 * config.inputs * saved) + 2 * building
