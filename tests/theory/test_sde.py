from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import stats
from scipy.special import softmax

import wideattn
from tests.model.models import architecture
from tests.studies import cli
from wideattn.cli.theory import covariance
from wideattn.model.blocks.shaped import Shaped
from wideattn.model.execution import Context
from wideattn.system.errors import UserError
from wideattn.theory import networks, sde

V2 = np.array([[1, 0.2], [0.2, 1]])
V3 = np.array([[2, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 0.5]])
SETTINGS = {"gamma": 0.8, "tau0": 0.5, "c_plus": 1.0, "c_minus": -1.0}
UPPER = np.triu_indices(3)
close = partial(np.testing.assert_allclose, atol=1e-8)


def test_two_tokens_give_the_known_values():
    drift, diffusion = wideattn.sde_coefficients(V2, 8**-0.5, part="attention")
    close(drift, [0.02, 0.004, 0.02])
    close(diffusion[:2], [[0.47275, 0.09215, 0.01795], [0.09215, 0.24535, 0.09215]])
    drift, diffusion = wideattn.sde_coefficients(V2, 8**-0.5, part="resnet")
    close(drift, [0, 0.0140436, 0])
    close(diffusion[:2], [[0.5, 0.1, 0.02], [0.1, 0.26, 0.1]])


def test_three_tokens_give_the_known_values():
    entries = [0, 1, 1, 0, 5], [0, 1, 4, 5, 5]
    attention = np.array([2.38996543, 0.44483951, -0.27178667, 0.64505679, 0.05548247, 0.33295802])
    drift, diffusion = wideattn.sde_coefficients(V3, **SETTINGS)
    close(drift, np.add(attention, [0, 0.29260514, 0.61791268, 0, 0.17170401, 0]))
    close(diffusion[entries], [23.58705367, 5.73858955, -0.71353534, 0.71793171, 1.26578031])
    drift, diffusion = wideattn.sde_coefficients(V3, **SETTINGS, part="attention", causal=True)
    close(drift, [0, 0, 0.09931852, 0.64, 0.07561481, 0.33295802])
    close(diffusion[entries], [6.9632, 2.4192, -0.33314133, 0.156672, 0.62578031])


@pytest.mark.parametrize(
    ("V", "gamma", "named"),
    [
        (V2, 0, "gamma"),
        (V2, 1.1, "gamma"),
        (V2, np.nan, "gamma"),
        ([[1, 2], [2, 1]], 1, "not positive definite"),
        ([[1, 0.5], [0, 1]], 1, "symmetric"),
        ([[1, 2], [3]], 1, "square"),
    ],
)
def test_bad_input_is_refused_by_name(V, gamma, named):
    with pytest.raises(UserError, match=named):
        wideattn.sde_coefficients(V, gamma)


def changes_by_flax_blocks(n, heads, samples):
    """V' - V for a block, for its mirror image, and for a linear block of the same values."""
    sizes = {"width": n, "mlp_dim": n, "heads": heads, "head_dim": n // heads, "block": "shaped"}
    a = architecture(**sizes, shaped=SETTINGS)
    linear = architecture(**sizes, shaped=SETTINGS | {"tau0": 1e9, "c_plus": 0.0, "c_minus": 0.0})
    x = jnp.pad(n**0.5 * np.linalg.cholesky(V3), ((0, 0), (0, n - 3)))[None]
    context = Context(jnp.ones((1, 3), bool))

    def one(key):
        block = Shaped(a, nnx.Rngs(key))
        mirror, control = nnx.clone(block), Shaped(linear, nnx.Rngs(key))
        for weight in (mirror.attention.query, mirror.mlp_in.kernel, mirror.mlp_out.kernel):
            weight[...] = -weight[...]
        outputs = (each(x, context)[0] for each in (block, mirror, control))
        return [(y @ y.T / n - V3)[UPPER] for y in outputs]

    program = jax.jit(
        partial(jax.lax.map, one), compiler_options={"xla_backend_optimization_level": 2}
    )
    return np.array(program(jax.random.split(jax.random.key(0), samples)), float)


@pytest.mark.slow
def test_the_coefficients_are_those_of_the_flax_block_and_wrong_ones_are_not():
    """A linear block keeps the mean of V exactly, and a mirror image cancels what is odd."""
    n, heads = 160, 2
    block, mirror, control = changes_by_flax_blocks(n, heads, 2500)
    measured = {
        "drift": n * ((block + mirror) / 2 - control).mean(0),
        "diffusion": n * np.cov(block.T),
        "of the logits": n * np.cov(((block - mirror) / 2).T),
    }

    def errors(**changes):
        settings = SETTINGS | {"heads": heads} | changes
        drift, diffusion = wideattn.sde_coefficients(V3, **settings)
        _, of_values = wideattn.sde_coefficients(V3, **settings | {"tau0": np.inf})
        expected = drift, diffusion, diffusion - of_values
        pairs = zip(measured.items(), expected, strict=True)
        return {name: np.linalg.norm(x - y) / np.linalg.norm(x) for (name, x), y in pairs}

    assert max(errors().values()) < 0.15, errors()
    assert errors(heads=None)["of the logits"] > 0.5  # the paper's form, with one head
    assert errors(causal=True)["drift"] > 0.5
    assert errors(c_plus=-1.0)["drift"] > 0.2  # without the ReLU's term
    assert errors(gamma=0.6)["diffusion"] > 0.3


def dense_block(network, samples, rng):
    n, (gamma, tau0, c_plus, c_minus) = network.width, network.shaping
    keep, gamma = (1, 1) if network.pre_ln else (np.sqrt(1 - gamma**2), gamma)
    x = np.pad(n**0.5 * np.linalg.cholesky(V3), ((0, 0), (0, n - 3)))
    query, key, value, first, second = rng.normal(size=(5, samples, n, n)) / n**0.5

    def read(x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True)) if network.pre_ln else x

    scores = read(x) @ query @ (read(x) @ key).mT / n**0.5
    if network.identity:
        weights = np.eye(3) + softmax(scores / tau0 / n**0.5, -1) - 1 / 3
        up, down = 1 + c_plus / n**0.5, 1 + c_minus / n**0.5
    else:
        weights, up, down = softmax(scores, -1), 1, 0
    x = keep * x + gamma * weights @ read(x) @ value
    hidden = np.where(read(x) @ first > 0, up, down) * (read(x) @ first)
    x = keep * x + gamma * np.sqrt(2 / (up**2 + down**2)) * hidden @ second
    return x @ x.mT / n


SHAPED = networks.Network(8, sde.Shaping(**SETTINGS))


@pytest.mark.parametrize(
    "network", [SHAPED, SHAPED.unshaped(), SHAPED.unshaped()._replace(pre_ln=True)]
)
def test_the_sampler_is_distributed_as_dense_layers_are(network):
    rng, samples = np.random.default_rng(0), 20_000
    sampled = networks.sample(network, V3[None].repeat(samples, 0), 1, rng)[-1]
    dense = dense_block(network, samples, rng)
    assert stats.ks_2samp(sampled[:, *UPPER], dense[:, *UPPER]).pvalue.min() > 0.002


def test_the_solver_gives_the_resnets_log_normal_variance():
    resnet = partial(sde.coefficients, s=sde.Shaping(1), part="resnet")
    paths = sde.solve(V2[None].repeat(2000, 0), resnet, 1 / 3, 300, np.random.default_rng(0))
    assert (
        stats.kstest(np.log(paths[-1, :, 0, 0]), stats.norm(-2 / 3, (4 / 3) ** 0.5).cdf).pvalue
        > 0.01
    )


def test_paths_that_blow_up_are_counted_and_stop():
    attention = partial(sde.coefficients, s=sde.Shaping(0.8), part="attention")
    paths = sde.solve(np.stack([V2, 5000 * V2]), attention, 0.1, 50, np.random.default_rng(0))
    assert sde.blown_up(paths[-1]).tolist() == [False, True]
    never, early = sde.stopping_times(paths, 0.1)
    assert never == np.inf and 0 < early < 0.02


@pytest.mark.slow
def test_stopping_from_a_large_start_does_not_depend_on_the_step():
    attention = partial(sde.coefficients, s=sde.Shaping(1.0), part="attention")
    start, rng = np.repeat(100 * V2[None], 300, 0), np.random.default_rng(0)
    coarse, fine = (sde.solve(start, attention, 0.02, steps, rng)[-1] for steps in (2, 400))
    assert sde.blown_up(coarse).mean() == pytest.approx(sde.blown_up(fine).mean(), abs=0.1)
    assert sde.blown_up(coarse).mean() < 0.5  # one whole step of 0.01 would lose nearly all


@pytest.mark.slow
def test_the_command_writes_every_table_and_figure(tmp_path):
    done = cli("covariance", "--out", tmp_path, "--width", 12, "--depth", 4, "--samples", 8)
    assert done.returncode == 0 and "KS distance" in done.stdout and "Warning" not in done.stderr
    assert (len(list(tmp_path.glob("*.csv"))), len(list(tmp_path.glob("figures/*.png")))) == (6, 4)


@pytest.mark.slow
def test_at_width_200_the_network_follows_the_sde_and_unshaped_attention_collapses(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("wideattn.theory.covariance._SIDE_SAMPLES", 8)  # which neither claim reads
    covariance(str(tmp_path))
    assert pd.read_csv(tmp_path / "agreement.csv").ks[0] <= 0.05
    by_depth = pd.read_csv(tmp_path / "correlation.csv")
    assert by_depth.groupby("model").correlation.last()["unshaped"] > 0.99
