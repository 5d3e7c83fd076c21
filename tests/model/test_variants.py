"""The other blocks, positions and heads, loops, and CompleteP."""

import jax
import numpy as np
import optax
import pytest

from tests.model import reference
from tests.model.models import (
    architecture,
    assert_close,
    logits,
    logits_and_gradients,
    random_weights,
    tokens_of,
)
from wideattn.config.train import TrainConfig
from wideattn.inference import diagnostics
from wideattn.model import counts
from wideattn.model.settings.attention import CAUSAL
from wideattn.model.weights import Blueprint
from wideattn.training.optimisers import optimiser_for

SHAPED = {"gamma": 0.7, "tau0": 0.3, "c_plus": 1.0}
EVERY_POSITION = {"pool": "none", "causal": True}
GROUPED = {"heads": 6, "queries_per_key": 3}
TIED = EVERY_POSITION | {"tie_embeddings": True, "classes": 10}
VARIANTS = [
    {"block": "shaped", "shaped": SHAPED},
    {"block": "shaped", "shaped": SHAPED, "layers": 1},
    {"block": "shaped", "shaped": SHAPED | {"identity": False, "temperature": False}},
    {"block": "shaped", "shaped": SHAPED | {"centring": False}, "pool": "mean"},
    {"block": "shaped", "shaped": SHAPED} | EVERY_POSITION,
    {"block": "unshaped", "positions": "none"},
    {"block": "parallel", "positions": "rotary"},
    {"block": "parallel", "positions": "learned", "layers": 1},
    {"positions": "rotary", "layers": 1},
    {"parameterisation": "completep", "base_width": 8, "layers": 3},
    {"parameterisation": "completep", "base_width": 8, "positions": "rotary"} | EVERY_POSITION,
    GROUPED | {"block": "llama", "positions": "rotary"},
    GROUPED | {"layers": 1},
    GROUPED | {"block": "shaped", "shaped": SHAPED},
    GROUPED | TIED | {"block": "llama", "parameterisation": "completep", "base_width": 8},
    {"qk_norm": True, "layers": 1},
    GROUPED | TIED | {"qk_norm": True, "parameterisation": "completep", "positions": "rotary"},
    TIED | {"embedding_std": 0.5, "scale_embeddings": True},
]


@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_a_variant_equals_its_definition(changes):
    a = architecture(**changes)
    weights = random_weights(a)
    tokens = tokens_of([30, 7, 1] if a.has_cls else [30, 30], n=40)
    found, expected = logits(a, weights, tokens), reference.logits(weights, a, tokens)
    assert_close(found if a.has_cls else found[:, :30], expected, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [VARIANTS[0], VARIANTS[6], VARIANTS[7]], ids=str)
def test_fast_readout_equals_full(changes):
    a, tokens = architecture(**changes), tokens_of([30, 7, 0])
    full, weights = architecture(**changes, fast_readout=False), random_weights(a)
    assert_close(*(logits_and_gradients(each, weights, tokens) for each in (a, full)), 1e-4)


@pytest.mark.parametrize(
    "changes",
    [
        *({"attention": name} for name in CAUSAL),
        {"block": "shaped"},
        {"block": "unshaped", "positions": "learned"},
        {"block": "parallel", "positions": "rotary", "loop": {"repeats": "log"}},
    ],
    ids=str,
)
def test_no_causal_model_sees_the_future(changes):
    a = architecture(
        **EVERY_POSITION, **changes, local={"block": 6}, sparse={"block": 6, "summary": 2}
    )
    tokens = tokens_of([40]).repeat(4, 0)
    for row, start in enumerate((1, 17, 39), 1):
        tokens[row, start:] = tokens[row, start:] % 10 + 1
    found = logits(a, random_weights(a), tokens)
    for row, start in enumerate((1, 17, 39), 1):
        assert_close(found[row, :start], found[0, :start], 1e-6)
        assert not np.allclose(found[row, start], found[0, start], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loop", "order"),
    [
        ({"repeats": 2, "before": 1}, [0, 1, 2, 1, 2]),
        # Six times for the declared 40 tokens, although the input has 4.
        ({"repeats": "log", "before": 1, "after": 1}, [0, 1, 1, 1, 1, 1, 1, 2]),
    ],
)
def test_a_loop_equals_the_unrolled_model_with_tied_weights(loop, order):
    looped, unrolled = architecture(layers=3, loop=loop), architecture(layers=len(order))
    weights, tokens = random_weights(looped), tokens_of([4, 2])
    tied = {k: v[order] if k.startswith("blocks.") else v for k, v in weights.items()}
    found, gradients = logits_and_gradients(looped, weights, tokens)
    expected, of_copies = logits_and_gradients(unrolled, tied, tokens)
    adding = np.eye(3)[order]
    summed = {
        k: np.tensordot(adding, v, (0, 0)) if k.startswith("blocks.") else v
        for k, v in of_copies.items()
    }
    assert_close((found, gradients), (expected, summed), 1e-4)
    assert counts.forward_flops(looped, True) == counts.forward_flops(unrolled, True)


def stream_after_training(parameterisation, width, layers, name):
    sizes = {"width": width, "layers": layers, "heads": width // 8, "mlp_dim": 2 * width}
    a = architecture(
        **sizes, **EVERY_POSITION, head_dim=8, parameterisation=parameterisation, base_width=16
    )
    blueprint, tokens = Blueprint(a), tokens_of([8] * 4)
    train = TrainConfig(warmup=0, schedule="constant", optimiser=name)
    optimiser = optimiser_for(train, blueprint, 1e-2, 0)

    def loss(weights):
        found = blueprint.model(weights)(tokens)
        return optax.softmax_cross_entropy_with_integer_labels(found, tokens % 3).mean()

    def step(_, carry):
        updates, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    @jax.jit
    def streams():
        start = blueprint.initial(0)
        end, _ = jax.lax.fori_loop(0, 3, step, (start, optimiser.init(start)))
        return [blueprint.model(weights).hidden_states(tokens)[-1] for weights in (start, end)]

    before, after = streams()
    return np.array([after.std(), (after - before).std()])


@pytest.mark.slow
@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_under_completep_activations_and_their_changes_stay_level(optimiser):
    base = stream_after_training("completep", 16, 2, optimiser)
    for width, layers in ((128, 2), (16, 16)):
        ratios = stream_after_training("completep", width, layers, optimiser) / base
        assert ((ratios > 0.5) & (ratios < 1.5)).all(), ratios
    assert stream_after_training("standard", 128, 16, optimiser)[1] > 10 * base[1]


@pytest.mark.parametrize("block", ["pre-ln", "llama"])
def test_with_zero_outputs_the_layers_at_first_add_nothing(block):
    blueprint = Blueprint(architecture(block=block, zero_outputs=True))
    first, *_, last = blueprint.model(blueprint.initial(0)).hidden_states(tokens_of([8]))
    assert first.any() and (first == last).all()


def test_token_correlation_equals_the_correlation_matrix_of_what_is_not_padding():
    x = np.random.default_rng(0).normal(0.5, 1, (1, 9, 6))
    unit = x[0, :5] / np.linalg.norm(x[0, :5], axis=1, keepdims=True)
    values = np.linalg.eigvalsh(matrix := unit @ unit.T)
    expected = {
        "correlation": matrix[np.triu_indices(5, 1)].mean(),
        "rank": values.sum() ** 2 / (values**2).sum(),
    }
    assert_close(diagnostics.correlation(x, np.arange(9)[None] < 5), expected)
