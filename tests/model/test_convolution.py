import numpy as np
import pytest
from scipy.special import expit

from tests.model.models import (
    architecture,
    assert_close,
    logits_and_gradients,
    random_weights,
    tokens_of,
)
from wideattn.model.weights import Blueprint


@pytest.mark.parametrize(("causal", "offsets"), [(False, [-1, 0, 1]), (True, [-2, -1, 0])])
def test_it_adds_a_gated_function_of_each_window(causal, offsets):
    plain = architecture(causal=causal, pool="mean")
    config = plain.model_copy(update={"convolution": 3})
    weights, ids = random_weights(config), np.array([[11, 3, 7, 2, 9]])
    x = np.asarray(Blueprint(plain).model(weights).backbone.embedding(ids))[0]
    w = {name.removeprefix("embedding.convolution."): one for name, one in weights.items()}
    expected = []
    for i in range(len(x)):
        window = [x[i + o] if 0 <= i + o < len(x) else 0 * x[0] for o in offsets]
        mixed = (window @ w["down.kernel"]).ravel() @ w["mix.kernel"] + w["mix.bias"]
        value, gate = np.split(mixed, 2)
        expected.append(x[i] + value * expit(gate) @ w["up.kernel"])
    assert_close(Blueprint(config).model(weights).backbone.embedding(ids)[0], np.array(expected))


def test_it_adds_nothing_at_the_start():
    assert (
        not Blueprint(architecture(convolution=3))
        .initial(0)["embedding.convolution.up.kernel"]
        .any()
    )


def test_the_fast_readout_is_exact_and_padding_changes_nothing():
    fast = architecture(convolution=5, layers=1)
    full, weights = fast.model_copy(update={"fast_readout": False}), random_weights(fast)
    assert_close(
        logits_and_gradients(fast, weights, tokens_of([9, 4, 1])),
        logits_and_gradients(full, weights, tokens_of([9, 4, 1], n=40)),
    )
