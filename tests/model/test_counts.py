import jax
import pytest

import wideattn
from tests.model.models import architecture, random_weights, tokens_of
from wideattn.config.sweep import expand
from wideattn.model import counts
from wideattn.model.weights import Blueprint
from wideattn.training.spec import resolve


def paper_models(overrides=None):
    runs = expand(wideattn.load_study("imdb-byte", {"seeds": [0]} | (overrides or {})))
    return [resolve(run).architecture for run in runs]


def test_parameters_are_the_papers_by_formula_and_in_the_model():
    published = [20_089_858, 13_784_578, 11_682_818, 9_581_058]
    for a, expected in zip(paper_models(), published, strict=True):
        arrays = jax.eval_shape(Blueprint(a).initial, 0).values()
        assert counts.parameters(a) == sum(x.size for x in arrays) == expected


def test_holding_the_mlp_matches_flops_and_all_parameters_but_norms_and_biases():
    family = paper_models({"hold": "heads+mlp"})
    assert len({counts.forward_flops(a, fast=False) for a in family}) == 1
    assert len({counts.parameters(a) - 5 * a.width * a.layers for a in family}) == 1


def products(jaxpr):
    """FLOPs of the matrix products in a traced function, loops unrolled."""
    total = 0
    for step in jaxpr.eqns:
        if step.primitive.name == "dot_general":
            flops = 2 * step.outvars[0].aval.size
            for axis in step.params["dimension_numbers"][0][0]:
                flops *= step.invars[0].aval.shape[axis]
            total += flops
        for inner in step.params.values():
            if hasattr(inner, "eqns"):
                total += step.params.get("length", 1) * products(inner)
    return total


@pytest.mark.parametrize("fast", [True, False])
def test_flops_by_formula_are_those_of_the_traced_model(fast):
    a = architecture(layers=3, fast_readout=fast)
    traced = jax.make_jaxpr(lambda w: Blueprint(a).model(w)(tokens_of([40])))(random_weights(a))
    assert counts.forward_flops(a, fast) == products(traced)


# As a formula for each type gave them. They set the steps under train.equal = "flops".
RELEASED = {
    "softmax": (102342696, 51366840),
    "local": (11190600, 5608200),
    "sparse": (24724296, 12557640),
    "longformer": (82133832, 41262408),
    "bigbird": (68782536, 34586760),
    "linformer": (55351752, 30946440),
    "linear": (6631080, 3822960),
    "performer": (61501896, 38928168),
    "sinkhorn": (18368568, 16832568),
    "synthesizer": (437477496, 219029568),
    "reformer": (32085192, 30549192),
}


@pytest.mark.parametrize("name", RELEASED)
def test_each_types_flops_are_the_released_ones(name):
    a = architecture(attention=name, length=1000)
    assert (counts.forward_flops(a, False), counts.forward_flops(a, True)) == RELEASED[name]
