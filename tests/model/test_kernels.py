import jax
import jax.numpy as jnp
import pytest

from tests.model.models import (
    architecture,
    assert_close,
    logits_and_gradients,
    random_weights,
    tokens_of,
)
from wideattn.errors import UserError
from wideattn.model.attention import fused, kernels
from wideattn.model.dropout import Noise
from wideattn.model.execution import Execution
from wideattn.model.weights import Blueprint

GPU = {"platform": "gpu", "dtype": "bfloat16", "head_dim": 64}


def choice(changes, capability=None):
    settings = dict(changes)
    platform, asked = settings.pop("platform", "cpu"), settings.pop("kernel", "auto")
    a = architecture(**settings)
    return a, Execution(platform, kernels.chosen(a, asked, platform, capability))


@pytest.mark.parametrize("kernel", ["splash", "cudnn"])
@pytest.mark.parametrize(("causal", "length"), [(False, 150), (True, 151)])
def test_a_fused_kernels_stand_in_equals_the_blocked_form(kernel, causal, length):
    """Splash is interpreted. cuDNN's call is made with XLA's implementation behind it."""
    settings = {"layers": 1, "heads": 2, "length": length, "pool": "mean", "causal": causal}
    a = architecture(**settings)
    inputs = random_weights(a), tokens_of([length, 130, 7, 0])
    found = logits_and_gradients(a, *inputs, execution=Execution(kernel=kernel))
    assert_close(found, logits_and_gradients(a, *inputs))


@pytest.mark.parametrize(
    ("changes", "capability", "training", "inference"),
    [
        ({}, None, "blocked", "blocked"),
        (GPU, 9.0, "blocked", "cudnn"),
        (GPU | {"attention_dropout": 0.0}, 9.0, "cudnn", "cudnn"),
        (GPU, 7.5, "blocked", "blocked"),
        (GPU | {"dtype": "float32"}, 9.0, "blocked", "blocked"),
        (GPU | {"head_dim": 12}, 9.0, "blocked", "blocked"),
        (GPU | {"kernel": "blocked"}, 9.0, "blocked", "blocked"),
        (GPU | {"layers": 1}, 9.0, "none", "none"),
        (GPU | {"attention": "linear"}, 9.0, "none", "none"),
        ({"platform": "tpu", "attention_dropout": 0.0}, None, "splash", "splash"),
    ],
    ids=str,
)
def test_the_choice_of_kernel(changes, capability, training, inference):
    a, execution = choice(changes, capability)
    assert [kernels.used(a, execution, on) for on in (True, False)] == [training, inference]


def test_the_kernel_that_is_recorded_is_the_one_in_the_program():
    a, execution = architecture(), Execution("tpu", "splash")
    for training, noise in ((True, Noise.for_step(0, 0, 1)), (False, Noise())):
        forward = jax.make_jaxpr(
            lambda w, noise: Blueprint(a, execution).model(w)(tokens_of([9]), noise)
        )
        holds_splash = "pallas_call" in str(forward(random_weights(a), noise))
        assert holds_splash == (kernels.used(a, execution, training) == "splash") == (not training)


@pytest.mark.parametrize("causal", [False, True])
def test_splash_and_its_gradient_lower_for_a_tpu(causal):
    """Pallas checks blocks and operations as it lowers, which needs no TPU compiler."""
    valid = jnp.arange(150) < jnp.array([[150], [7]])
    heads = jax.ShapeDtypeStruct((2, 2, 150, 64), jnp.bfloat16)

    def total(q, k, v):
        return fused.splash(q, k, v, valid, causal=causal, native=True).sum()

    traced = jax.jit(jax.grad(total, (0, 1, 2))).trace(heads, heads, heads)
    assert "tpu_custom_call" in traced.lower(lowering_platforms=("tpu",)).as_text()


@pytest.mark.parametrize(
    ("changes", "reason"), [({}, "does not run on a CPU"), (GPU, "has no dropout")]
)
def test_a_named_kernel_that_cannot_run_is_refused(changes, reason):
    with pytest.raises(UserError, match=reason):
        choice(changes | {"kernel": "cudnn"})


@pytest.mark.slow
def test_rematerialisation_changes_nothing_even_with_dropout():
    inputs = random_weights(architecture(layers=3)), tokens_of([9, 4]), Noise.for_step(0, 0, 2)
    found = logits_and_gradients(architecture(layers=3), *inputs, Execution(remat=True))
    assert_close(found, logits_and_gradients(architecture(layers=3), *inputs))
