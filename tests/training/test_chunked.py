"""The loss in chunks, against the loss of all logits at once."""

import jax
import numpy as np
import optax
import pytest

from tests.model.models import assert_close
from wideattn.model.execution import PLAIN
from wideattn.model.heads import Unembedding
from wideattn.objectives import chunked

BATCH, LENGTH, WIDTH, CLASSES = 3, 101, 6, 50


@pytest.fixture
def inputs(monkeypatch):
    monkeypatch.setattr(chunked, "_ON_A_CPU", 1)  # three chunks, and the last is not full
    rng = np.random.default_rng(0)
    kernel, bias, features = (
        rng.normal(size=shape).astype("f")
        for shape in ((WIDTH, CLASSES), CLASSES, (BATCH, LENGTH, WIDTH))
    )
    targets = rng.integers(CLASSES, size=(BATCH, LENGTH))
    weights = (rng.random(targets.shape) < 0.8).astype("f")
    return Unembedding(kernel, bias), chunked.Rows(features, targets, weights)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_loss_and_its_gradients(inputs, smoothing):
    last, rows = inputs

    def in_chunks(last, features):
        return chunked.total_loss(last, rows._replace(features=features), smoothing, PLAIN) / 300

    def whole(last, features):
        wanted = (1 - smoothing) * np.eye(CLASSES)[rows.targets] + smoothing / CLASSES
        each = optax.softmax_cross_entropy(features @ last.kernel + last.bias, wanted)
        return (each * rows.weights).sum() / 300

    found, expected = (jax.value_and_grad(f, (0, 1)) for f in (in_chunks, whole))
    assert_close(found(last, rows.features), expected(last, rows.features))
    assert_close(in_chunks(last, rows.features), whole(last, rows.features))
    program = jax.jit(found).lower(last, rows.features).as_text()
    assert f"104x{CLASSES}xf32" in program
    assert f"{LENGTH}x{CLASSES}" not in program and f"312x{CLASSES}" not in program


def test_each_examples_sums(inputs):
    last, rows = inputs
    logits = rows.features @ last.kernel + last.bias
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, rows.targets)
    expected = np.stack([losses, logits.argmax(-1) == rows.targets], -1) * rows.weights[..., None]
    assert_close(chunked.scores(last, rows, PLAIN), expected)
