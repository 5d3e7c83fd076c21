"""Decoding with a cache, against the plain model run again on each longer text."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

from tests.model.models import architecture, assert_close, logits, random_weights, tokens_of
from wideattn.model import counts, decoding
from wideattn.model.weights import Blueprint

CAUSAL = {"pool": "none", "causal": True, "classes": 10, "length": 16}
LLAMA = {"block": "llama", "positions": "rotary", "heads": 6, "queries_per_key": 3}
LENGTHS, COUNT = [1, 7, 4], 8


def decoded(a, weights, prompts, count, sampling=None):
    @jax.jit
    def run(weights):
        model = Blueprint(a).model(weights)
        text = decoding.read(model, prompts, a.length, decoding.has_cache(a))
        return decoding.write(model, text, count, count, sampling)[1]

    return jax.device_get(run(weights))


@pytest.mark.parametrize(
    ("changes", "cached"),
    [
        ({"positions": "sinusoidal", "ngrams": [2, 5], "ngram_rows": 37}, True),
        ({"positions": "rotary", "block": "post-ln", "head_dim": 5}, True),
        ({"positions": "learned", "block": "shaped"}, True),
        ({"positions": "none", "block": "unshaped", "layers": 1}, True),
        ({"block": "parallel", "parameterisation": "completep", "scale_embeddings": True}, True),
        ({"positions": "rotary", "layers": 3, "loop": {"repeats": 2, "before": 1}}, True),
        (LLAMA | {"tie_embeddings": True, "parameterisation": "completep"}, True),
        (LLAMA | {"qk_norm": True}, True),
        ({"convolution": 4, "ngrams": [3], "ngram_rows": 37, "positions": "learned"}, True),
        ({"attention": "local", "local": {"block": 4}}, False),
        ({"attention": "linear"}, False),
    ],
    ids=str,
)
def test_every_step_has_the_logits_of_the_whole_text(changes, cached):
    a = architecture(**CAUSAL | changes)
    assert decoding.has_cache(a) == cached
    weights, prompts = random_weights(a), tokens_of(LENGTHS)
    # Hot, so that the texts vary.
    sampling = decoding.Sampling(100.0, np.arange(3, dtype=np.uint32), np.zeros(3, np.int32))
    written = decoded(a, weights, prompts, COUNT, sampling)
    assert len(np.unique(written.tokens)) > 4
    texts = tokens_of(LENGTHS, a.length)
    for text, length, tokens in zip(texts, LENGTHS, written.tokens, strict=True):
        text[length : length + COUNT] = tokens
    for whole, length, own in zip(logits(a, weights, texts), LENGTHS, written.logits, strict=True):
        assert_close(own, whole[length - 1 : length - 1 + COUNT])


def test_samples_follow_the_softmax_at_their_temperature():
    a, many = architecture(**CAUSAL | {"layers": 1}), 4000
    sampling = decoding.Sampling(0.7, np.arange(many, dtype=np.uint32), np.zeros(many, np.int32))
    written = decoded(a, random_weights(a), np.full((many, 1), 3), 1, sampling)
    shares = np.bincount(written.tokens[:, 0] - 1, minlength=a.classes) / many
    np.testing.assert_allclose(shares, softmax(written.logits[0, 0] / 0.7), atol=0.025)


def test_the_cost_of_a_token_by_hand():
    a = architecture(**CAUSAL | {"loop": {"repeats": 2}})
    projections, mlp, scores = 4 * 16 * 12, 2 * 16 * 24, 2 * 16 * 12
    assert counts.token_flops(a) == 2 * (4 * (projections + mlp + scores) + 16 * 10)
    assert counts.cache_entries(a) == 2 * 4 * 12 * 16
    assert counts.cache_entries(a.model_copy(update={"queries_per_key": 3})) == 2 * 4 * 4 * 16
