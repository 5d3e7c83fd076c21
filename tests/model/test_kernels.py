import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.model import reference
from tests.model.models import (
    architecture,
    assert_close,
    logits_and_gradients,
    random_weights,
    tokens_of,
)
from wideattn.model.attention import fused, kernels
from wideattn.model.dropout import Noise
from wideattn.model.execution import Context, Execution
from wideattn.model.weights import Blueprint
from wideattn.parallel import kernel_choice
from wideattn.system.errors import UserError

GPU = {"platform": "gpu", "dtype": "bfloat16", "head_dim": 64}


def choice(changes, capability=None):
    settings = dict(changes)
    platform, asked = settings.pop("platform", "cpu"), settings.pop("kernel", "auto")
    a = architecture(**settings)
    return a, Execution(platform, kernel_choice.chosen(a, asked, platform, capability))


@pytest.mark.parametrize("kernel", ["splash", "cudnn"])
@pytest.mark.parametrize(("causal", "length"), [(False, 150), (True, 151)])
def test_a_fused_kernels_stand_in_equals_the_blocked_form(kernel, causal, length):
    """Splash is interpreted. cuDNN's call is made with XLA's implementation behind it."""
    settings = {"layers": 1, "heads": 2, "length": length, "pool": "mean", "causal": causal}
    a = architecture(**settings)
    inputs = random_weights(a), tokens_of([length, 130, 7, 0])
    found = logits_and_gradients(a, *inputs, execution=Execution(kernel=kernel))
    assert_close(found, logits_and_gradients(a, *inputs))


@pytest.mark.parametrize(("kernel", "rate"), [("splash", 0.0), ("cudnn", 0.0), ("cudnn", 0.3)])
def test_a_fused_kernels_stand_in_takes_grouped_queries(kernel, rate):
    dropout = {"attention_dropout": rate, "shared_attention_dropout": True}
    a = architecture(layers=1, heads=4, queries_per_key=2, pool="mean", causal=True, **dropout)
    inputs = random_weights(a), tokens_of([40, 7]), Noise.for_step(0, 0, 2)
    found = logits_and_gradients(a, *inputs, execution=Execution(kernel=kernel))
    assert_close(found, logits_and_gradients(a, *inputs))


@pytest.mark.parametrize(
    ("changes", "capability", "training", "inference"),
    [
        ({}, None, "blocked", "blocked"),
        (GPU, 9.0, "blocked", "cudnn"),
        (GPU | {"attention_dropout": 0.0}, 9.0, "cudnn", "cudnn"),
        (GPU | {"shared_attention_dropout": True}, 9.0, "cudnn", "cudnn"),
        ({"platform": "tpu", "shared_attention_dropout": True}, None, "splash", "splash"),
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
    assert [kernel_choice.used(a, execution, on) for on in (True, False)] == [training, inference]


def test_the_kernel_that_is_recorded_is_the_one_in_the_program():
    a, execution = architecture(), Execution("tpu", "splash")
    for training, noise in ((True, Noise.for_step(0, 0, 1)), (False, Noise())):
        forward = jax.make_jaxpr(
            lambda w, noise: Blueprint(a, execution).model(w)(tokens_of([9]), noise)
        )
        holds_splash = "pallas_call" in str(forward(random_weights(a), noise))
        assert (
            holds_splash
            == (kernel_choice.used(a, execution, training) == "splash")
            == (not training)
        )


@pytest.mark.parametrize("causal", [False, True])
def test_splash_and_its_gradient_lower_for_a_tpu(causal):
    """Pallas checks blocks and operations as it lowers, which needs no TPU compiler."""
    valid = jnp.arange(150) < jnp.array([[150], [7]])
    heads = jax.ShapeDtypeStruct((2, 2, 150, 64), jnp.bfloat16)

    def total(q, k, v):
        return fused.splash(q, k, v, valid, scale=1, causal=causal, native=True).sum()

    traced = jax.jit(jax.grad(total, (0, 1, 2))).trace(heads, heads, heads)
    assert "tpu_custom_call" in traced.lower(lowering_platforms=("tpu",)).as_text()


@pytest.mark.parametrize(
    ("changes", "reason"), [({}, "does not run on a CPU"), (GPU, "has no dropout")]
)
def test_a_named_kernel_that_cannot_run_is_refused(changes, reason):
    with pytest.raises(UserError, match=reason):
        choice(changes | {"kernel": "cudnn"})


@pytest.mark.parametrize("kernel", ["blocked", "splash", "cudnn"])
def test_shared_dropout_is_ordinary_dropout_with_the_first_querys_mask_for_all(kernel):
    a = architecture(shared_attention_dropout=True, attention_dropout=0.4)
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 3, 9, 4)).astype(np.float32)
    valid, noise = np.arange(9) < np.array([[9], [5]]), Noise.for_step(0, 0, 2)
    context = Context(valid, noise, Execution(kernel=kernel))

    weights = reference.softmax(np.where(valid[:, None, None], q @ k.swapaxes(2, 3), -np.inf))
    mask = noise.along(jnp.arange(3)).at(0).drop(jnp.ones((2, 3, 9)), 0.4)
    assert set(np.unique(mask)) == {0, np.float32(1 / 0.6)}
    expected = (weights * mask[:, :, None]) @ v
    found = kernels.softmax_attention(q, k, v, context, a)
    assert_close(found[:, :, :5], expected[:, :, :5])


@pytest.mark.parametrize("fast_readout", [True, False])
def test_sharing_dropout_changes_nothing_in_a_layer_of_which_one_row_is_read(fast_readout):
    ordinary = architecture(layers=1, attention_dropout=0.4)
    shared = architecture(
        layers=1, attention_dropout=0.4, shared_attention_dropout=True, fast_readout=fast_readout
    )
    inputs = random_weights(ordinary), tokens_of([9, 4]), Noise.for_step(0, 0, 2)
    assert_close(logits_and_gradients(shared, *inputs), logits_and_gradients(ordinary, *inputs))
