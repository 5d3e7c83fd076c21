"""Scoring a split, so that every example counts exactly once."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax

from wideattn.data.dataset import Split
from wideattn.metrics import METRICS, example_scores
from wideattn.model.weights import Weights
from wideattn.training.programs import Programs

Logits = Float[np.ndarray, "examples classes"]


def logits_of(
    programs: Programs, weights: Weights, split: Split, after_batch: Callable[[int], None]
) -> Logits:
    # What training holds at a time, so that this fits wherever training does.
    size = programs.train.batch // programs.train.accumulate
    program, own = programs.inference(size), programs.layout.own_rows(size)
    logits = np.empty((len(split), programs.architecture.classes), np.float32)
    frozen, previous = programs.freeze(weights), None
    for start in range(0, len(split), size):
        # The last batch is filled up with copies, which land on the row that they copy.
        examples = np.minimum(np.arange(start, start + size), len(split) - 1)
        running = program(frozen, programs.layout.put(split.tokens(examples[own]), size))
        if previous:  # fetched a batch late, so that the device never waits
            logits[previous[0]] = previous[1]
        previous = examples, running
        after_batch(start)
    assert previous
    logits[previous[0]] = previous[1]
    return logits


def scores(logits: Logits, labels: Int[np.ndarray, " examples"]) -> dict[str, float]:
    losses = -log_softmax(logits.astype(np.float64), -1)[np.arange(len(labels)), labels]
    found = {name: example_scores(labels, logits.argmax(-1), name) for name in METRICS}
    return {name: float(values.mean()) for name, values in ({"loss": losses} | found).items()}
