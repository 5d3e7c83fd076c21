import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.model.models import assert_close
from wideattn.model.attention import blocked
from wideattn.model.dropout import Noise


@pytest.mark.parametrize(
    ("side", "scores"), [(9, 1), (9, 2 * 81), (9, 10**6), (3, 1), (5, 50), (2, 10**6)]
)
@pytest.mark.parametrize(("causal", "dropout"), [(False, 0.3), (True, 0.3), (True, 0.0)])
def test_tiles_equal_plain_attention_and_its_automatic_gradient(causal, dropout, side, scores):
    options = blocked.Options(causal, dropout, side, scores)
    q, k, v, cotangent = np.random.default_rng(0).normal(size=(4, 2, 3, 9, 4)).astype("f")
    valid = np.arange(9) < np.array([[9], [4]])
    noise = Noise.for_step(0, 0, 2).along(jnp.arange(3))

    def plain(q, k, v):
        allowed = valid[:, None, None] & (np.tri(9, dtype=bool) | (not options.causal))
        return noise.drop(jax.nn.softmax(q @ k.mT, where=allowed), options.dropout) @ v

    def with_gradients(function):
        out, pull_back = jax.vjp(function, q, k, v)
        return out, pull_back(cotangent)

    tiled = with_gradients(jax.jit(lambda *qkv: blocked.attend(options, *qkv, valid, noise)))
    assert_close(tiled, with_gradients(jax.jit(plain)))


@pytest.mark.parametrize("causal", [False, True])
def test_no_array_of_the_output_or_the_gradient_grows_with_the_square_of_the_length(causal):
    options, n = blocked.Options(causal, 0.1, 512, 2**18), 32_768
    noise = Noise.for_step(0, 0, 1).along(jnp.arange(1))

    def total(x):
        return blocked.attend(options, x, x, x, jnp.ones((1, n), bool), noise).sum()

    program = jax.jit(jax.grad(total)).lower(jax.ShapeDtypeStruct((1, 1, n, 8), "f")).as_text()
    shapes = re.findall(r"tensor<((?:\d+x)+)", program)
    assert max(math.prod(map(int, shape[:-1].split("x"))) for shape in shapes) <= 512**2
