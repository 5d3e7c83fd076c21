"""hold = "total"."""

import jax
import pytest
from flax import nnx

import wideattn
from tests.studies import tiny
from wideattn.config.sweep import models_of
from wideattn.system.errors import UserError


def weights_of(run):
    model = nnx.eval_shape(lambda: wideattn.build_model(run.study, str(run.shape)))
    return sum(x.size for x in jax.tree.leaves(nnx.state(model, nnx.Param)))


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("corpus-small", {}),
        ("corpus-small", {"model.tie_embeddings": False, "parameters": 9e5}),
        ("corpus-small", {"sweep.data.vocabulary": [512, 4096], "depths": [1, 4]}),
        ("corpus", {"depths": [4, 32]}),
        ("ladder-small", {"sweep.train.tokens_per_parameter": [10]}),
        ("lm-small", {"depths": [1, 8]}),
    ],
)
def test_every_shape_is_within_a_hundredth_of_the_budget(preset, settings):
    study = wideattn.load_study(preset, settings)
    for run in models_of(study):
        budget = run.point.get("parameters", study.parameters)
        assert weights_of(run) == pytest.approx(budget, rel=0.01), run.name


def test_a_classifier_gets_the_weights_of_its_deepest_shape():
    deep, wide = map(weights_of, models_of(tiny({"hold": "total", "shapes": ["4x1", "1x2"]})))
    assert wide == pytest.approx(deep, rel=0.01)


def test_tokens_follow_all_weights_and_heads_follow_the_width():
    study = wideattn.load_study("corpus", {"data.vocabulary": 128_000, "depths": [4, 16]})
    for run in models_of(study):
        assert run.study.train.tokens == 20 * study.parameters
        assert run.shape.heads * 64 == pytest.approx(run.study.model.width, rel=0.1)


def test_a_size_that_the_embedding_would_fill_is_refused_with_one_that_fits():
    with pytest.raises(UserError, match="would fill parameters = 50,000 alone") as refusal:
        wideattn.load_study("corpus-small", {"parameters": 50_000})
    fitting = int(str(refusal.value).split(" would fit")[0].split()[-1].replace(",", ""))
    assert wideattn.load_study("corpus-small", {"parameters": fitting}).parameters == fitting
