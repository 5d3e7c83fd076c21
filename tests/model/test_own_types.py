"""A user's attention gets what the built-in types get, and no shortcut stands in for it."""

import jax
import numpy as np
import pytest

from tests.model.models import architecture, assert_close, logits, random_weights, tokens_of
from wideattn.model import decoding
from wideattn.model.attention import trial
from wideattn.model.weights import Blueprint
from wideattn.parallel import kernel_choice

OWN = "tests.model.own_types:"
LLAMA = {"block": "llama", "positions": "rotary", "heads": 4, "queries_per_key": 2}
LLAMA |= {"parameterisation": "completep", "causal": True, "pool": "none", "head": "per-position"}


def test_an_empty_subclass_keeps_the_fused_kernel_and_the_cache():
    a = architecture(**LLAMA, attention=OWN + "Empty", head_dim=8, dtype="bfloat16")
    assert (kernel_choice.chosen(a, "auto", "gpu", 9.0), decoding.has_cache(a)) == ("cudnn", True)


@pytest.mark.parametrize("layers", [1, 2])  # one layer reads from tables
def test_the_fast_readout_uses_a_subclasss_attend(layers):
    a, parent = architecture(layers=layers, attention=OWN + "Sharper"), architecture(layers=layers)
    weights, tokens = random_weights(a), tokens_of([37, 16, 2] * 4)
    tripled = weights | {"blocks.attention.query": 3 * weights["blocks.attention.query"]}
    assert_close(logits(a, weights, tokens), logits(parent, tripled, tokens))


def test_decoding_uses_a_subclasss_attend():
    a = architecture(**LLAMA, attention=OWN + "Sharper")
    weights, prompt = random_weights(a), np.array([[3, 1, 2]])

    @jax.jit
    def next_logits(weights):
        model = Blueprint(a).model(weights)
        text = decoding.read(model, prompt, 8, decoding.has_cache(a))
        return decoding.write(model, text, 1, 1)[1].logits[:, 0]

    assert_close(next_logits(weights), logits(a, weights, prompt)[:, -1])


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("Plain", None),
        ("Gated", None),
        ("Unmasked", "lets a position"),
        ("Unturned", "ignores rotary"),
    ],
)
def test_a_type_that_ignores_a_setting_is_found_out(name, fault):
    found = trial.fault_of(architecture(**LLAMA, attention=OWN + name))
    assert found.startswith(fault) if fault else found is None


def test_a_block_that_brings_its_own_attend_has_no_cache():
    a = architecture(**LLAMA | {"block": OWN + "SharperBlock"})
    assert not decoding.has_cache(a)
