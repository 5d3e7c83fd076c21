import jax
import numpy as np
import optax
import pytest

import wideattn
from tests.model import reference
from tests.model.models import architecture, assert_close, random_weights
from tests.studies import ONE_RUN, tiny
from wideattn.config.train import TrainConfig
from wideattn.model.weights import Blueprint
from wideattn.objectives.base import cross_entropy
from wideattn.system.errors import UserError
from wideattn.training.optimisers import factory_of, optimiser_for

BLUEPRINT = Blueprint(architecture())
RATE = 0.1


def updates(gradients, **settings):
    """Of the last of these steps."""
    train = TrainConfig(warmup=0, schedule="constant", weight_decay=0, **settings)
    optimiser, weights = optimiser_for(train, BLUEPRINT, RATE, 0), random_weights(architecture())
    state = optimiser.init(weights)
    for one in gradients:
        found, state = jax.jit(optimiser.update)(one, state, weights)
    return found


def random_gradients(seed):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=v.shape).astype("f") for name, v in BLUEPRINT.variables.items()}


def test_lion_steps_by_the_sign_with_the_given_betas():
    first, second = random_gradients(0), random_gradients(1)
    found = updates([first, second], optimiser="lion", beta1=0.5, beta2=0.25)
    assert_close(found, {k: -RATE * np.sign(0.75 * first[k] + second[k]) for k in first})


def test_clipping_scales_the_whole_gradient_before_the_optimiser():
    gradients = random_gradients(0)
    norm = np.sqrt(sum((x**2).sum() for x in gradients.values()))
    found = updates([gradients], optimiser="optax:sgd", clip=2.0)
    assert_close(found, {name: -RATE * 2 / norm * x for name, x in gradients.items()})


def test_muon_orthogonalises_each_layers_matrix_and_leaves_the_rest_to_adam():
    gradients = random_gradients(0)
    found = updates([gradients], optimiser="muon")
    matrices = {
        "attention.query": (12, 16),
        "attention.output": (12, 16),
        "mlp_in.kernel": (16, 24),
    }
    for name, shape in matrices.items():
        for layer in range(2):
            u, _, vT = np.linalg.svd(gradients[f"blocks.{name}"][layer].reshape(shape), False)
            step = found[f"blocks.{name}"][layer].reshape(shape) / (-RATE * 0.2 * max(shape) ** 0.5)
            # Five Newton-Schulz steps bring the singular values near 1, and keep the vectors.
            np.testing.assert_allclose(u.T @ step @ vT.T, np.eye(min(shape)), atol=0.35)
    for name in ("embedding.tokens", "hidden.kernel", "blocks.mlp_in.bias"):
        sizes = found[name] / np.sign(gradients[name])
        np.testing.assert_allclose(sizes, sizes.mean(), rtol=1e-2)


def test_at_the_base_width_completeps_muon_moves_matrices_as_optaxs_does():
    a = architecture(parameterisation="completep", base_width=16)
    train = TrainConfig(warmup=0, schedule="constant", weight_decay=0, optimiser="muon")
    optimiser, weights = optimiser_for(train, Blueprint(a), RATE, 0), random_weights(a)
    gradients = random_gradients(0)
    found, _ = jax.jit(optimiser.update)(gradients, optimiser.init(weights), weights)
    expected = updates([gradients], optimiser="muon")
    for name in ("attention.query", "attention.output", "mlp_in.kernel"):
        own, other = found[f"blocks.{name}"], expected[f"blocks.{name}"]
        scale = (16 / 12) ** 0.5 if name == "attention.output" else 1  # which has fewer inputs
        np.testing.assert_allclose(own, scale * other, atol=1e-4)


def test_label_smoothing_mixes_in_the_uniform_target():
    logits, labels = np.random.default_rng(0).normal(size=(5, 4)), np.arange(5) % 4
    each = -np.log(reference.softmax(logits))
    expected = 0.9 * each[range(5), labels] + 0.1 * each.mean(1)
    assert_close(cross_entropy(logits, labels, 0.1), expected)


def test_completep_is_refused_with_another_optimiser():
    with pytest.raises(UserError, match="derived for AdamW"):
        tiny({"model.parameterisation": "completep", "sweep.train.optimiser": ["adamw", "lion"]})


@pytest.mark.slow
def test_optimisers_can_be_swept_and_their_runs_open(tmp_path):
    names = ["lion", "muon", "optax:adafactor"]
    study = tiny(ONE_RUN | {"sweep.train.optimiser": names, "train.clip": 1.0})
    results = wideattn.compare(study, tmp_path)
    assert results.test_loss.nunique() == 3
    for name in results.run:
        assert len(wideattn.load_run(tmp_path / "runs" / name).predict(["[MAX 2 9 ]"])) == 1


def injected(learning_rate):
    return optax.inject_hyperparams(optax.sgd)(learning_rate)


def test_an_optimiser_that_would_never_see_the_schedule_is_refused():
    with pytest.raises(UserError, match="keeps the learning rate in its state"):
        factory_of(f"{__name__}:injected")
