"""Every type is held to the same laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from tests.model import reference
from tests.model.definitions import DEFINITIONS, with_small_options
from tests.model.models import (
    architecture,
    assert_close,
    logits,
    logits_and_gradients,
    random_weights,
    tokens_of,
)
from wideattn.checks.laws import LAWS, Subject
from wideattn.model import counts
from wideattn.model.attention import TYPES, sinkhorn, windows
from wideattn.model.dropout import Noise
from wideattn.model.execution import Context
from wideattn.model.settings.attention import CAUSAL, NAMES

every_type = pytest.mark.parametrize("name", NAMES)
LENGTHS = [37, 16, 2, 0]


def test_the_names_in_the_settings_are_the_types():
    assert tuple(TYPES) == NAMES
    assert tuple(name for name in NAMES if TYPES[name].can_be_causal) == CAUSAL


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {"pool": "mean"}) for name in NAMES),
        *(
            (name, {"layers": 1})
            for name in ("longformer", "linformer", "performer", "synthesizer")
        ),
        ("local", {"pool": "mean", "causal": True}),
        ("linear", {"pool": "mean", "causal": True, "length": 150, "layers": 1}),
        ("synthesizer", {"synthesizer": {"rank": 3, "dot_product": True}}),
    ],
    ids=str,
)
def test_it_equals_its_definition(name, changes):
    a = architecture(**with_small_options(name) | changes)
    weights, tokens = random_weights(a), tokens_of([a.length - 3, *LENGTHS[1:]], a.length - 1)
    assert_close(
        logits(a, weights, tokens), reference.logits(weights, a, tokens, DEFINITIONS[name])
    )
    trained = (x for key, x in weights.items() if isinstance(x, np.ndarray))
    assert counts.parameters(a) == sum(x.size for x in trained)


@pytest.mark.slow
@every_type
def test_it_takes_rotary_positions_grouped_queries_and_completep(name):
    modern = {"heads": 4, "positions": "rotary", "parameterisation": "completep"}
    modern["queries_per_key"] = 1 if name == "reformer" else 2
    modern["synthesizer"] = {"rank": 3, "dot_product": True}
    a = architecture(**with_small_options(name) | modern)  # a full layer, and the fast readout
    weights, tokens = random_weights(a), tokens_of([a.length - 3, *LENGTHS[1:]], a.length - 1)
    assert_close(
        logits(a, weights, tokens), reference.logits(weights, a, tokens, DEFINITIONS[name])
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attention": "synthesizer", "positions": "rotary"}, "only with .*dot_product"),
        ({"attention": "reformer", "heads": 2, "queries_per_key": 2}, "no keys to share"),
    ],
)
def test_a_type_without_keys_refuses_what_needs_them(changes, message):
    with pytest.raises(ValueError, match=message):
        architecture(**changes)


@pytest.mark.slow
@every_type
def test_it_obeys_the_laws(name):
    subject = Subject.named(name, length=40, **with_small_options(name))
    assert [law for law, holds in LAWS.items() if not holds(subject)] == []


@pytest.mark.slow
@every_type
def test_it_trains_on_pairs_in_bfloat16_with_dropout(name):
    a = architecture(**with_small_options(name), inputs=2, dtype="bfloat16")
    weights, pairs = random_weights(a), tokens_of(LENGTHS).reshape(2, 2, -1)
    out, gradients = logits_and_gradients(a, weights, pairs, Noise.for_step(0, 0, 2))
    assert all(np.isfinite(x).all() for x in (out, *gradients.values()))


def traced(a, n):
    def forward(z, valid):
        return TYPES[a.attention](a, nnx.Rngs(0))(z, Context(valid))

    return jax.make_jaxpr(forward)(np.zeros((1, n, a.width), "f"), np.ones((1, n), bool))


def largest_array(jaxpr):
    inner = [x for step in jaxpr.eqns for x in step.params.values() if hasattr(x, "eqns")]
    sizes = [getattr(x.aval, "size", 0) for step in jaxpr.eqns for x in step.outvars]
    return max([0, *sizes, *map(largest_array, inner)])


@every_type
def test_no_type_forms_n_by_n(name):
    n = 8191
    a = architecture(attention=name, length=n, heads=1)
    assert largest_array(traced(a, n)) < n * n / 8


@pytest.mark.slow
def test_performers_error_falls_as_features_grow():
    q, k, v = 0.6 * np.random.default_rng(0).normal(size=(3, 1, 3, 30, 4)).astype("f")
    exact, context = (
        reference.softmax(q @ k.mT / 2) @ v,
        Context(np.ones((1, 30), bool)),
    )

    def error(features):
        a = architecture(attention="performer", performer={"features": features})
        attend = jax.jit(
            jax.vmap(lambda key: TYPES["performer"](a, nnx.Rngs(key)).attend(q, k, v, context))
        )
        return np.abs(attend(jax.random.split(jax.random.key(0), 8)) - exact).mean()

    assert error(16) > 2 * error(256) > 4 * error(4096)


def test_sinkhorns_matrix_tends_to_doubly_stochastic_over_valid_blocks():
    scores, valid = (
        3 * np.random.default_rng(0).normal(size=(1, 1, 6, 6)),
        np.arange(6)[None, None] < 5,
    )
    matrices = [
        np.asarray(sinkhorn.balanced(scores, valid, count))[0, 0, :5] for count in (1, 8, 200)
    ]
    errors = [np.abs(matrix.sum(0)[:5] - 1).max() for matrix in matrices]
    assert errors == sorted(errors, reverse=True) and errors[-1] < 1e-3
    for matrix in matrices:
        np.testing.assert_allclose(matrix[:, :5].sum(1), 1, atol=1e-6)


@pytest.mark.slow
def test_sinkhorn_moves_blocks_and_is_noisy_only_in_training():
    a = architecture(attention="sinkhorn", sinkhorn={"block": 2}, length=7, heads=1)
    module = TYPES["sinkhorn"](a, nnx.Rngs(0))
    permutation = np.roll(np.eye(4, dtype="f"), 1, 1)
    module.sorter[...] = 8 * permutation[:, None]
    k = jnp.eye(4).repeat(2, 0)[None, None]  # block i's keys point along axis i
    own = windows.own_block(k, k, jnp.ones((1, 8), bool), 2)
    quiet = module.sorting(own, Noise())
    np.testing.assert_allclose(quiet[0, 0], permutation, atol=1e-3)
    assert not np.array_equal(module.sorting(own, Noise.for_step(0, 0, 1)), quiet)
