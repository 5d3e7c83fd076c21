"""What is measured of a model beside its scores."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Int

from wideattn.model import collapse
from wideattn.model.weights import Blueprint, Weights
from wideattn.parallel import compiler
from wideattn.parallel.layout import MeshLayout

EXAMPLES = 4
# It computes every row, which a run with the fast readout never does, so its length is bounded.
_LONGEST = 1024

Tokens = Int[np.ndarray, "examples *pair length"]
ByLayer = dict[str, list[float]]


def token_correlation(
    blueprint: Blueprint, layout: MeshLayout
) -> Callable[[Weights, Tokens], ByLayer]:
    """A function that says how alike the tokens of a few examples are, layer by layer."""

    width = blueprint.architecture.width
    options = compiler.options(layout.device.platform, width, runs_often=False)

    @jax.jit(out_shardings=layout.sharding(), compiler_options=options)
    def on_device(weights: Weights, tokens: Array) -> collapse.Correlation:
        return collapse.by_layer(blueprint.model(weights).backbone, tokens)

    def measure(weights: Weights, tokens: Tokens) -> ByLayer:
        parts = layout.sizes.data * layout.sizes.fsdp
        count = parts * math.ceil(EXAMPLES / parts)
        own = tokens[layout.own_rows(count) % len(tokens), ..., :_LONGEST]
        found = on_device(weights, layout.put(own, count))
        return {name: np.asarray(x, float).round(4).tolist() for name, x in found.items()}

    return measure
