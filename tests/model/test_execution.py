"""How a model is executed changes no result."""

import pytest

from tests.model.models import (
    architecture,
    assert_close,
    logits_and_gradients,
    random_weights,
    tokens_of,
)
from tests.studies import tiny
from wideattn.config.sweep import expand
from wideattn.model.dropout import Noise
from wideattn.model.execution import Execution
from wideattn.parallel.sizes import Machine
from wideattn.training.spec import resolve

SLOW = pytest.mark.slow
ON_A_GPU = Execution(unroll=True, length_multiple=8)


@pytest.mark.parametrize(
    ("changes", "execution"),
    [
        ({}, ON_A_GPU),
        pytest.param({"shared_attention_dropout": True, "pool": "mean"}, ON_A_GPU, marks=SLOW),
        pytest.param({"loop": {"repeats": 2}, "block": "shaped"}, ON_A_GPU, marks=SLOW),
        pytest.param({"pool": "none", "causal": True, "positions": "rotary"}, ON_A_GPU, marks=SLOW),
        pytest.param({}, Execution(remat=True), marks=SLOW),
        pytest.param({}, Execution(remat=True, unroll=True), marks=SLOW),
    ],
    ids=["unrolled", "shared-dropout", "looped-shaped", "causal", "remat", "remat-unrolled"],
)
def test_logits_and_gradients_equal_the_scanned_ones_even_with_dropout(changes, execution):
    a = architecture(layers=3, **changes)
    inputs = random_weights(a), tokens_of([9, 4]), Noise.for_step(0, 0, 2)
    assert_close(logits_and_gradients(a, *inputs, execution), logits_and_gradients(a, *inputs))


@pytest.mark.parametrize(
    ("platform", "settings", "unrolled"),
    [
        ("gpu", {}, True),
        ("cpu", {}, False),
        ("tpu", {}, False),
        ("gpu", {"shapes": ["33x1"]}, False),
        ("gpu", {"model.loop.repeats": 17}, False),
        ("gpu", {"model.remat": True}, False),
        ("gpu", {"model.unroll": False}, False),
        ("cpu", {"model.unroll": True}, True),
    ],
    ids=str,
)
def test_layers_are_unrolled_where_that_pays_or_where_it_is_asked_for(platform, settings, unrolled):
    run = expand(tiny({"shapes": ["2x1"]} | settings))[0]
    execution = resolve(run, Machine(platform)).execution
    assert execution.unroll == unrolled
