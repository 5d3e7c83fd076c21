from functools import cache

import jax
import jax.numpy as jnp
import pytest

import wideattn
from tests.studies import ONE_RUN, programs_for, tiny
from wideattn.config.sweep import expand
from wideattn.model.attention import fused, kernels
from wideattn.parallel import hosts, kernel_check
from wideattn.parallel.kernel_check import Trial
from wideattn.parallel.sizes import Machine
from wideattn.profiling import target

CUDNN = fused.cudnn
FUSABLE = {"shapes": ["2x1"], "model.dtype": "bfloat16", "model.head_dim": 8}


def sound(q, k, v, valid, **options):
    return CUDNN(q, k, v, valid, **options | {"native": False})


def raises(*arguments, **options):
    raise NotImplementedError("Unsupported sequence length")


def ignores_padding(q, k, v, valid, **options):
    return sound(q, k, v, jnp.ones_like(valid), **options)


def loses_a_gradient(q, k, v, valid, **options):
    return sound(q, jax.lax.stop_gradient(k), v, valid, **options)


def leaves_nan_in_padding(q, k, v, valid, **options):
    return jnp.where(valid[:, None, :, None], sound(q, k, v, valid, **options), jnp.nan)


@pytest.fixture
def auto_takes(monkeypatch):
    """Makes a function the CPU's fused kernel, in a process that has tried none yet."""
    monkeypatch.setattr(kernel_check, "_passes", cache(kernel_check._passes.__wrapped__))
    monkeypatch.setitem(kernels.FUSED, "cpu", "cudnn")
    return lambda kernel: monkeypatch.setattr(fused, "cudnn", kernel)


def kernel_of(settings=FUSABLE):
    return programs_for(expand(tiny(settings))[0]).execution.kernel


@pytest.mark.parametrize(("causal", "group"), [(False, 1), (True, 1), (True, 2)])
def test_the_definition_in_numpy_equals_the_blocked_kernel(causal, group):
    assert kernel_check.errors(Trial("blocked", "cpu", "float32", 8, causal, group))[0] < 1e-5


@pytest.mark.parametrize("kernel", ["cudnn", "splash"])
def test_a_sound_kernel_errs_about_as_bfloat16_itself_does(kernel):
    error, of_rounding = kernel_check.errors(Trial(kernel, "cpu", "bfloat16", 64, True, 2))
    assert of_rounding / 4 < error < 2 * of_rounding


def test_a_kernel_that_is_wrong_only_for_grouped_queries_gives_way(auto_takes):
    def pairs_the_wrong_heads(q, k, v, valid, **options):
        return sound(
            q, *(x if x.shape == q.shape else x[:, ::-1] for x in (k, v)), valid, **options
        )

    auto_takes(pairs_the_wrong_heads)
    assert kernel_of(FUSABLE | {"shapes": ["2x4"]}) == "cudnn"
    assert kernel_of(FUSABLE | {"shapes": ["2x4"], "model.queries_per_key": 2}) == "blocked"


def test_a_sound_kernel_is_kept_even_while_the_caller_traces(auto_takes, capsys):
    auto_takes(sound)
    jax.eval_shape(lambda: wideattn.build_model(tiny(FUSABLE), "2x1")(jnp.ones((1, 4), int)))
    assert kernel_of() == "cudnn"
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "kernel", [raises, ignores_padding, loses_a_gradient, leaves_nan_in_padding]
)
def test_a_faulty_kernel_gives_way_with_one_warning(kernel, auto_takes, capsys):
    auto_takes(kernel)
    assert [kernel_of(), kernel_of()] == ["blocked"] * 2
    assert capsys.readouterr().err.count('warning: the "cudnn" attention kernel') == 1


def test_a_fault_on_another_host_decides_for_this_one(auto_takes, monkeypatch):
    auto_takes(sound)
    monkeypatch.setattr(hosts, "gather", lambda own: [own, "failed"])
    monkeypatch.setattr("wideattn.parallel.sizes.Machine.of", lambda _: Machine(spans_hosts=True))
    assert kernel_of() == "blocked"


def test_a_named_kernel_is_never_replaced(auto_takes):
    auto_takes(raises)
    assert kernel_of(FUSABLE | {"model.kernel": "cudnn", "model.attention_dropout": 0}) == "cudnn"


def test_a_plan_for_other_hardware_tries_no_kernel(capsys):
    _, _, table, *_ = target.plan(wideattn.load_study("demo"), "h100-1")
    assert table.cells.kernel[0] == "cudnn"
    assert "warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_study_trains_records_and_opens_despite_a_faulty_kernel(auto_takes, tmp_path):
    auto_takes(raises)
    wideattn.compare(tiny(ONE_RUN | FUSABLE | {"model.attention_dropout": 0}), tmp_path)
    run = wideattn.load_run(tmp_path / "runs/2x1-seed0")
    assert run.result["kernel"] == run.inference.model.execution.kernel == "blocked"
