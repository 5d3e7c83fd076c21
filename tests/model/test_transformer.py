import jax
import numpy as np
import pytest

import wideattn
from tests.model import reference
from tests.model.models import (
    architecture,
    assert_close,
    logits,
    logits_and_gradients,
    random_weights,
    tokens_of,
)
from tests.studies import tiny
from wideattn.model import counts, tables
from wideattn.model.dropout import Noise

LENGTHS = [23, 9, 1, 0]
VARIANTS = [
    {"layers": 1},
    {"layers": 3},
    {"fast_readout": False, "scale_embeddings": True},
    {"pool": "mean"},
    {"pool": "mean", "causal": True},
]


@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_logits_match_numpy_however_much_padding_follows(changes):
    a = architecture(**changes)
    weights = random_weights(a)
    expected = reference.logits(weights, a, tokens_of(LENGTHS))
    assert_close(logits(a, weights, tokens_of(LENGTHS)), expected)
    assert_close(logits(a, weights, tokens_of(LENGTHS, 40)), expected)


@pytest.mark.parametrize(
    ("changes", "noisy", "uses_tables"),
    [
        ({"layers": 1}, False, True),
        ({"layers": 1, "dropout": 0.0}, True, True),
        ({"layers": 1}, True, False),
        ({"layers": 1, "vocabulary": 5000}, False, False),
        ({"layers": 3}, False, False),
        ({"layers": 2}, True, False),
    ],
    ids=str,
)
def test_fast_readout_equals_full_in_logits_and_gradients(changes, noisy, uses_tables):
    fast, full = architecture(**changes), architecture(**changes, fast_readout=False)
    noise = Noise.for_step(0, 0, 4) if noisy else Noise()
    assert tables.are_cheaper(fast, 4, 24, noise.drops(fast.dropout)) == uses_tables
    inputs = random_weights(fast), tokens_of(LENGTHS), noise
    assert_close(logits_and_gradients(fast, *inputs), logits_and_gradients(full, *inputs))


@pytest.mark.parametrize("layers", [1, 2])
def test_bfloat16_is_near_float32_and_keeps_float32_gradients(layers):
    a = architecture(layers=layers, dtype="bfloat16")
    weights, tokens = random_weights(a), tokens_of(LENGTHS)
    out, gradients = logits_and_gradients(a, weights, tokens)
    error = np.abs(out - reference.logits(weights, a, tokens)).max()
    assert 1e-5 < error < 0.1
    assert {x.dtype for x in jax.tree.leaves(gradients)} == {np.dtype("float32")}


@pytest.mark.parametrize("compare_pairs", [False, True])
def test_pairs_share_one_encoder(compare_pairs):
    a = architecture(inputs=2, compare_pairs=compare_pairs)
    weights, pairs = random_weights(a), tokens_of(LENGTHS).reshape(2, 2, -1)
    assert_close(logits(a, weights, pairs), reference.logits(weights, a, pairs))
    assert counts.parameters(a) == sum(x.size for x in weights.values())


def test_build_model_is_seeded_and_has_dropout_off():
    tokens = tokens_of([5, 3])
    first, again, other = (wideattn.build_model(tiny(), "1x2", seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first(tokens), again(tokens))
    assert not np.allclose(first(tokens), other(tokens))
    with pytest.raises(ValueError, match="length = 16"):
        first(tokens_of([17]))


def test_dropout_drops_its_share_independently():
    ones = np.ones((8, 50, 100), np.float32)
    noises = [
        Noise.for_step(seed, step, 8).at(site) for seed, step, site in np.eye(4, 3, dtype=int)
    ]
    masks = np.stack([noise.drop(ones, 0.25).ravel() for noise in noises])
    np.testing.assert_allclose((masks == 0).mean(1), 0.25, atol=0.01)
    np.testing.assert_allclose(masks.mean(1), 1, atol=0.015)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(4), atol=0.02)
    across_examples = np.corrcoef(masks[0].reshape(8, -1))
    np.testing.assert_allclose(across_examples, np.eye(8), atol=0.06)
