from types import SimpleNamespace

import jax
import numpy as np
import pytest

from tests.model import reference
from tests.model.models import architecture, assert_close, random_weights, tokens_of
from tests.studies import tiny
from wideattn.data.tasks import TASKS
from wideattn.model.attention.base import to_heads
from wideattn.model.execution import PLAIN
from wideattn.model.settings.attention import NAMES
from wideattn.model.weights import Blueprint
from wideattn.objectives.classification import Classification
from wideattn.trained.explain import attribution
from wideattn.trained.explain.attention import Reader


@pytest.mark.parametrize("name", NAMES)
def test_the_weights_found_rebuild_a_types_own_output(name):
    a = architecture(attention=name, layers=1)
    tokens, row = tokens_of([30], n=40), 0 if name == "softmax" else 5

    @jax.jit
    def both(weights):
        model = Blueprint(a).model(weights).backbone
        (x,), context = attribution.inputs_of_layers(model, tokens)
        found = attribution.passed_back(model, 0, x, context, np.eye(41)[None, row], row == 0)
        attention, z = model.block(0).attention, model.block(0).attention_input(x)
        rebuilt = attention.merge_heads(found[:, :, None] @ to_heads(z, attention.value))
        return rebuilt[:, 0], attention(z, context)[:, row]

    assert_close(*both(random_weights(a)), 1e-4)


def test_rollout_and_effects_equal_their_definitions():
    a, tokens, matrices = architecture(), tokens_of([9]), []
    weights = random_weights(a)

    def recording(a, z, w):
        matrices.append(reference.softmax(z @ w["query"] @ (z @ w["key"]).T / a.head_dim**0.5))
        return matrices[-1] @ z @ w["value"]

    def log_odds(logits):
        chance = reference.softmax(logits[0])[whole.argmax()]
        return np.log(chance / (1 - chance))

    whole = reference.logits(weights, a, tokens, recording)
    by_head = np.reshape(matrices, (2, 3, 10, 10))
    first, second = (np.eye(10) + by_head.mean(1)) / 2
    run = SimpleNamespace(architecture=a, weights=weights, task=TASKS["listops"], target=None)
    model = SimpleNamespace(execution=PLAIN)
    run.inference = SimpleNamespace(model=model, objective=Classification(tiny().data))
    reader = Reader(run)
    assert_close(reader.maps(tokens, of_heads=False)[0][0], (second @ first)[0])
    heads = reader.heads(tokens)
    for layer, head, effect, attends in heads:
        expected = by_head[1, head] @ first if layer else second @ by_head[0, head]
        assert_close(attends[0], expected[0])
        output = weights["blocks.attention.output"].copy()
        output[layer, head] = 0
        without = reference.logits(weights | {"blocks.attention.output": output}, a, tokens)
        assert effect == pytest.approx(log_odds(whole) - log_odds(without), abs=1e-4)
    assert heads == sorted(heads, key=lambda head: -abs(head.effect))
