"""How far a reshaped model's predictions are from those of its source."""

import jax
import numpy as np
from jaxtyping import Array, Float

from wideattn.data.examples import Batch, Examples, Split
from wideattn.inference import evaluation
from wideattn.inference.programs import Inference
from wideattn.model.weights import Weights
from wideattn.objectives import healing
from wideattn.parallel.sharded import ShardedModel


def measured(
    inference: Inference, weights: Weights, source: ShardedModel, theirs: Weights, split: Split
) -> dict[str, Float[np.ndarray, " windows"]]:
    """Sums over each window's tokens: of the forward KL, and of likeliest tokens that agree."""
    model, size = inference.model, inference.batch

    def compare(weights: Weights, theirs: Weights, batch: Batch) -> Float[Array, "batch 2"]:
        features = source.blueprint.model(theirs).backbone(batch["tokens"])
        own = model.blueprint.model(weights)
        return healing.against_the_source(own, batch | {"teacher": features})

    tokens = model.abstract_tokens(size, model.architecture.length)
    like = {"tokens": tokens, "targets": tokens.update(dtype=np.int32)}
    program = model.program(compare, model.abstract_weights, source.abstract_weights, like)

    def compute(examples: Examples, _: int) -> jax.Array:
        own = split.batch(examples[model.layout.own_rows(size)])
        return program(weights, theirs, model.layout.as_argument(own, size))

    sums = np.empty((len(split), 2))
    for examples, found in evaluation.in_batches(inference, compute, split.lengths):
        sums[examples] = found
    return {"divergence": sums[:, 0], "agreement": sums[:, 1]}
