import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.model.models import assert_close
from wideattn.model.attention import blocked
from wideattn.model.dropout import Noise


@pytest.mark.parametrize(
    "options", [(False, 0.0, 1), (True, 0.3, 1), (False, 0.3, 2 * 81), (True, 0.0, 10**6)], ids=str
)
def test_tiles_equal_plain_attention_and_its_automatic_gradient(options):
    options = blocked.Options(*options)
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
