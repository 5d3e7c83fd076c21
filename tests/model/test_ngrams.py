import numpy as np
import pytest

from tests.model.models import (
    architecture,
    assert_close,
    logits,
    logits_and_gradients,
    random_weights,
    tokens_of,
)
from wideattn.model.dropout import Noise
from wideattn.model.embedding import ngram_rows
from wideattn.model.weights import Blueprint

NGRAMS = {"ngrams": (2, 4), "ngram_rows": 101}


def test_two_places_share_a_row_when_they_share_an_ngram():
    ids = np.random.default_rng(0).integers(1, 4, (3, 30))
    for n, rows in zip((2, 4), ngram_rows(ids, (2, 4), 2**24), strict=True):
        grams = [tuple(row[max(i + 1 - n, 0) : i + 1]) for row in ids for i in range(30)]
        rows = np.ravel(rows).tolist()
        assert len(set(grams)) == len(set(rows)) == len(set(zip(grams, rows, strict=True)))


def test_each_token_gets_its_own_row_and_its_ngrams_rows():
    config, tokens = architecture(**NGRAMS, positions="none"), tokens_of([6])
    weights = random_weights(config)
    embedding = Blueprint(config).model(weights).backbone.embedding
    ids = embedding.ids(tokens)
    expected = weights["embedding.tokens"][tokens[0]]
    for rows in ngram_rows(ids, config.ngrams, 101):
        expected = expected + weights["embedding.ngrams"][np.asarray(rows)[0, 1:]]
    assert_close(embedding(ids)[0], np.vstack([weights["embedding.cls"], expected]))


@pytest.mark.slow
@pytest.mark.parametrize("layers", [1, 2])
def test_the_fast_readout_is_exact_and_padding_changes_nothing(layers):
    fast = architecture(**NGRAMS, layers=layers, dropout=0.0, token_dropout=0.3)
    full = fast.model_copy(update={"fast_readout": False})
    weights, noise = random_weights(fast), Noise.for_step(0, 0, 3)
    assert_close(
        logits_and_gradients(fast, weights, tokens_of([9, 4, 1]), noise),
        logits_and_gradients(full, weights, tokens_of([9, 4, 1], n=40), noise),
    )


def test_no_position_sees_a_later_token():
    config = architecture(**NGRAMS, pool="none", causal=True)
    weights, tokens = random_weights(config), tokens_of([12, 12])
    tokens[1, :7] = tokens[0, :7]
    first, second = logits(config, weights, tokens)
    assert_close(first[:7], second[:7])
    assert not np.allclose(first[7:], second[7:], atol=1e-3)


def test_token_dropout_drops_whole_tokens_and_never_cls():
    config = architecture(**NGRAMS, positions="none", token_dropout=0.4)
    embedding = Blueprint(config).model(random_weights(config)).backbone.embedding
    ids = embedding.ids(tokens_of([40] * 50))
    whole, dropped = embedding(ids), embedding(ids, Noise.for_step(0, 0, 50))
    is_gone = ~np.any(dropped, -1)
    assert is_gone[:, 1:].mean() == pytest.approx(0.4, abs=0.04)
    assert not is_gone[:, 0].any()
    assert_close(dropped[~is_gone], whole[~is_gone])
