"""Scoring a split, so that every example counts exactly once."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import log_softmax

from wideattn.data.dataset import Split
from wideattn.metrics import OF_CLASSES, example_scores
from wideattn.model.weights import Weights
from wideattn.runs import predictions_table
from wideattn.training.programs import Frozen, Programs

Logits = Float[np.ndarray, "examples classes"]
Examples = Int[np.ndarray, " batch"]
_MOST_LENGTHS = 4


class Scored(NamedTuple):
    scores: dict[str, Any]
    examples: pd.DataFrame
    """A row an example, as in predictions.csv."""


def score(
    programs: Programs,
    weights: Weights,
    split: Split,
    metric: str,
    after_batch: Callable[[int], None] = lambda _: None,
) -> Scored:
    if programs.architecture.has_cls:
        logits = logits_of(programs, weights, split, after_batch)
        return Scored(
            class_scores(logits, split.labels),
            predictions_table(split.examples, split.rows, logits),
        )
    # Every position's logits would not fit in memory, so each batch is scored as it comes.
    right, losses = np.empty((len(split), programs.architecture.length), bool), np.empty(len(split))
    batches = in_batches(programs, programs.freeze(weights), split.tokens, split.rows["length"])
    for number, (examples, logits) in enumerate(batches):
        targets = split.targets(examples)
        right[examples], losses[examples] = (
            logits.argmax(-1) == targets,
            _losses(logits, targets).mean(1),
        )
        after_batch(number * len(examples))
    columns = {"loss": losses, "accuracy": right.mean(1)}
    columns |= {metric: losses / math.log(2)} if metric == "bits_per_byte" else {}
    scores = {name: float(values.mean()) for name, values in columns.items()}
    by_position = {"accuracy_by_position": right.mean(0).round(5).tolist()}
    return Scored(scores | by_position, pd.DataFrame({"example": split.examples} | columns))


def logits_of(
    programs: Programs, weights: Weights, split: Split, after_batch: Callable[[int], None]
) -> Logits:
    logits = np.empty((len(split), programs.architecture.classes), np.float32)
    batches = in_batches(programs, programs.freeze(weights), split.tokens, split.rows["length"])
    for number, (examples, found) in enumerate(batches):
        logits[examples] = found
        after_batch(number * len(examples))
    return logits


def in_batches(
    programs: Programs,
    model: Frozen,
    tokens_of: Callable[[Examples], np.ndarray],
    lengths: Int[np.ndarray, " examples"],
    most: float = math.inf,
) -> Iterator[tuple[Examples, np.ndarray]]:
    """Examples and their logits, shortest first, so that little padding is computed."""
    # What training holds at a time, so that this fits wherever training does.
    size = int(min(programs.train.batch // programs.train.accumulate, most))
    order, own = np.argsort(lengths, kind="stable"), programs.layout.own_rows(size)
    previous = None
    for start in range(0, len(order), size):
        # The last batch is filled up with copies, which land on the row that they copy.
        examples = order[np.minimum(np.arange(start, start + size), len(order) - 1)]
        length = padded_length(int(lengths[examples[-1]]), programs.architecture.length)
        tokens = programs.layout.put(tokens_of(examples[own])[..., :length], size)
        running = examples, programs.inference(size, length)(model, tokens)
        if previous:  # fetched a batch late, so that the device never waits
            yield previous[0], np.asarray(previous[1])
        previous = running
    if previous:
        yield previous[0], np.asarray(previous[1])


def padded_length(longest: int, limit: int) -> int:
    """Each length is compiled, so there are few. With CLS they fill an accelerator's blocks."""
    stride = 128 * math.ceil(limit / 128 / _MOST_LENGTHS)
    length = math.ceil((longest + 1) / stride) * stride - 1
    return length if length < limit - stride // 8 else limit


def _losses(logits: Float[np.ndarray, "... classes"], labels: Int[np.ndarray, "..."]) -> np.ndarray:
    return -np.take_along_axis(log_softmax(logits, -1), labels[..., None], -1)[..., 0].astype(float)


def class_scores(logits: Logits, labels: Int[np.ndarray, " examples"]) -> dict[str, float]:
    found = {name: example_scores(labels, logits.argmax(-1), name) for name in OF_CLASSES}
    found = {"loss": _losses(logits, labels)} | found
    return {name: float(values.mean()) for name, values in found.items()}
