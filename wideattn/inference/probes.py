"""Two probes of a language model that need no test set: its use of context, and copying."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from wideattn.data.dataset import Dataset
from wideattn.data.examples import Batch, Examples
from wideattn.data.source import UNSCORED
from wideattn.data.task import Target
from wideattn.data.tokens.vocabulary import as_tokens
from wideattn.inference import evaluation
from wideattn.inference.programs import Inference
from wideattn.model.weights import Weights

_WINDOWS, _STRINGS, _LONGEST_STRING = 256, 128, 32


def measured(inference: Inference, weights: Weights, data: Dataset) -> dict[str, Any] | None:
    """Both probes, in nats a token, or None if it is no language model."""
    config = inference.model.architecture
    writes = data.target is Target.NEXT_TOKEN and config.vocabulary == config.classes + 1
    if not writes or config.length < 4:
        return None
    windows = data.test.batch(np.unique(np.linspace(0, len(data.test) - 1, _WINDOWS, dtype=int)))
    scored = windows["targets"] != UNSCORED
    # Ids that the corpus lacks have untrained embeddings, which no shape could copy.
    copying = _copying(inference, weights, np.unique(windows["targets"][scored]))
    return {
        "loss_by_position": _binned(_losses(inference, weights, windows), scored),
        "copying": copying.round(4).tolist(),
    }


def _binned(losses: Float[np.ndarray, "windows length"], scored: np.ndarray) -> dict[str, float]:
    """The mean at positions 1, 2, 3 to 4, 5 to 8 and so on, by the last of each."""
    length = int(scored.any(0).sum())
    ends = [min(2**power, length) for power in range((length - 1).bit_length() + 1)]
    return {
        str(end): round(float(losses[:, start:end][scored[:, start:end]].mean()), 4)
        for start, end in zip([0, *ends], ends, strict=False)
    }


def _copying(
    inference: Inference, weights: Weights, ids: Int[np.ndarray, " ids"]
) -> Float[np.ndarray, " strings"]:
    """How much lower the loss is on a random string's second copy (Olsson et al., 2022)."""
    config = inference.model.architecture
    n = min(config.length // 2, _LONGEST_STRING)
    twice = np.tile(np.random.default_rng(0).choice(ids, (_STRINGS, n)), 2)
    rest = (0, 0), (0, 1)
    batch = {
        "tokens": np.pad(as_tokens(twice[:, :-1], config.classes), rest),
        "targets": np.pad(twice[:, 1:], rest, constant_values=UNSCORED),
    }
    losses = _losses(inference, weights, batch)
    # Nothing foretells the first token of either copy.
    return (losses[:, : n - 1] - losses[:, n : 2 * n - 1]).mean(1)


def _losses(
    inference: Inference, weights: Weights, batch: Batch
) -> Float[np.ndarray, "examples length"]:
    frozen, layout = inference.freeze(weights), inference.model.layout
    whole = {"tokens": batch["tokens"], "targets": batch["targets"].astype(np.int32)}

    def compute(examples: Examples, _: int) -> jax.Array:
        own = examples[layout.own_rows(len(examples))]
        given = layout.as_argument({name: x[own] for name, x in whole.items()}, len(examples))
        return inference.by_position(losses.shape[1])(frozen, given)

    losses = np.empty(whole["tokens"].shape)
    lengths = np.full(len(losses), losses.shape[1])
    for examples, found in evaluation.in_batches(inference, compute, lengths):
        losses[examples] = found[..., 0]
    return losses
