"""The model as a library, with no study."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from flax import nnx

from tests.model import reference
from tests.model.models import architecture, assert_close, random_weights, tokens_of
from wideattn.model import Architecture, Transformer
from wideattn.model.weights import Blueprint

SIZES = {"layers": 3, "heads": 2, "width": 32, "vocabulary": 50, "classes": 4, "length": 16}


def test_it_imports_nothing_else_of_wideattn():
    code = "from wideattn.model import *; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("wideattn.")} == {"model"}


def test_the_other_sizes_follow_the_width():
    a = Architecture(**SIZES)
    assert (a.head_dim, a.mlp_dim, a.classifier_dim) == (16, 128, 128)


@pytest.mark.parametrize(
    ("changes", "shape"), [({}, (4,)), ({"pool": "none", "causal": True}, (5, 4))]
)
def test_the_head_follows_the_pooling(changes, shape):
    def forward(tokens):
        return Transformer(Architecture(**SIZES | changes), rngs=nnx.Rngs(0))(tokens)

    assert jax.eval_shape(forward, np.ones((2, 5), int)).shape == (2, *shape)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": 0}, "layers"),
        ({"heads": 0}, "heads"),
        ({"heads": 3, "queries_per_key": 2}, "must divide"),
        ({"loop": {"repeats": 2, "before": 2, "after": 2}}, "no layer to repeat"),
        ({"tie_embeddings": True}, "classes = vocabulary - 1"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Architecture(**SIZES | changes)


def test_each_hidden_state_is_a_block_of_the_one_before():
    a = architecture(layers=3, positions="none")
    weights, tokens = random_weights(a), tokens_of([9, 4])
    states = jax.jit(lambda w: Blueprint(a).model(w).hidden_states(tokens))(weights)
    assert [x.shape for x in states] == [(2, tokens.shape[1] + 1, a.width)] * 4

    x = np.vstack([weights["embedding.cls"], weights["embedding.tokens"][tokens[1, :4]]])
    for layer in range(3):
        assert_close(states[layer][1, :5], x)
        own = {k.removeprefix("blocks."): v[layer] for k, v in weights.items() if "blocks." in k}
        x = reference.block(x, own, a, reference.attend, 1)
    assert_close(states[3][1, :5], x)


@pytest.mark.parametrize("token", [-1, 11])
def test_a_token_outside_the_vocabulary_is_refused(token):
    a = architecture()
    with pytest.raises(ValueError, match="from 0 to 10"):
        Blueprint(a).model(random_weights(a))(np.array([[3, token]]))
