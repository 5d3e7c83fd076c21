"""Scoring a split, so that every example counts exactly once."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from wideattn.data import padding
from wideattn.data.examples import Examples, Split
from wideattn.inference.programs import Inference
from wideattn.model.weights import Weights
from wideattn.objectives.base import Columns, Scored


def score(
    inference: Inference,
    weights: Weights,
    split: Split,
    metric: str,
    after_batch: Callable[[int], None] = lambda _: None,
    temperature: float | None = None,
) -> Scored:
    """The split's scores. With a `temperature`, examples also get a `calibrated` probability."""
    model, layout = inference.freeze(weights), inference.model.layout

    def scores(examples: Examples, length: int) -> dict[str, jax.Array]:
        size = len(examples)
        batch = layout.as_argument(split.batch(examples[layout.own_rows(size)], length), size)
        if not inference.objective.scores_its_logits:
            return inference.scores_of(size, length)(model, batch)
        logits = inference.logits(size, length)(model, batch["tokens"])
        found = inference.scores(logits, batch["targets"])
        if temperature:
            found["calibrated"] = inference.scores(logits, batch["targets"], temperature)[
                "probability"
            ]
        return found

    columns: Columns = {}
    for number, (examples, found) in enumerate(in_batches(inference, scores, split.lengths)):
        for name, values in found.items():
            if values.ndim == 2:  # by position, and the batch was cut short
                missing = inference.model.architecture.length - values.shape[1]
                values = np.pad(values, ((0, 0), (0, missing)))
            if name not in columns:
                columns[name] = np.empty((len(split), *values.shape[1:]), values.dtype)
            columns[name][examples] = values
        after_batch(number * len(examples))
    return inference.objective.summary(columns, split, metric)


def fitted_temperature(inference: Inference, weights: Weights, validation: Split) -> float | None:
    def logits_of(sample: Examples) -> np.ndarray:
        def read(examples: Examples, length: int) -> np.ndarray:
            return validation.tokens(sample[examples], length)

        return class_logits(inference, inference.freeze(weights), read, validation.lengths[sample])

    return inference.objective.temperature(logits_of, validation)


def class_logits(
    inference: Inference,
    frozen: Any,
    read: Callable[[Examples, int], Int[np.ndarray, "examples *pair length"]],
    lengths: Int[np.ndarray, " examples"],
    **batching: Any,
) -> Float[np.ndarray, "examples classes"]:
    """Each input's answer, on any mesh. Each host calls `read` for its own examples."""
    layout = inference.model.layout

    def infer(examples: Examples, length: int) -> jax.Array:
        size = len(examples)
        tokens = layout.as_argument(read(examples[layout.own_rows(size)], length), size)
        return inference.logits(size, length)(frozen, tokens)

    logits = np.empty((len(lengths), inference.model.architecture.classes), np.float32)
    for examples, found in in_batches(inference, infer, lengths, **batching):
        logits[examples] = inference.objective.answers(found, lengths[examples])
    return logits


def in_batches(
    inference: Inference,
    compute: Callable[[Examples, int], Any],
    lengths: Int[np.ndarray, " examples"],
    most: float = math.inf,
    padded: list[int] | None = None,
) -> Iterator[tuple[Examples, Any]]:
    """Examples and `compute(examples, length)`, shortest first, so that there is little padding.

    `most` limits the batch, and `padded` replaces the usual lengths.
    """
    size = int(min(inference.batch, most))
    order, previous = np.argsort(lengths, kind="stable"), None
    padded = padded or padding.for_inference(lengths, inference.model.architecture.length)
    for start in range(0, len(order), size):
        # The last batch is filled up with copies, which land on the row that they copy.
        examples = order[np.minimum(np.arange(start, start + size), len(order) - 1)]
        length = padding.fitting(padded, lengths[examples[-1]])
        running = examples, compute(examples, length)
        if previous:  # fetched a batch late, so that the device never waits
            yield jax.tree.map(np.asarray, previous)
        previous = running
    if previous:
        yield jax.tree.map(np.asarray, previous)
