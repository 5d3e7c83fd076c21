"""A5 with a chain of thought."""

import json
from functools import reduce

import numpy as np
import pytest

import wideattn
from tests.studies import programs_for
from wideattn.config.data import DataConfig
from wideattn.config.sweep import expand
from wideattn.data.tasks import groups
from wideattn.inference import evaluation
from wideattn.system.errors import UserError
from wideattn.trained.explain import page as explain

TABLE = groups.products("a5")


def product(elements, table=TABLE):
    return reduce(lambda left, right: table[left, right], elements)


def test_the_chain_follows_the_input_and_each_product_predicts_the_next():
    config = DataConfig(task="a5", length=7, chain=2)
    tokens, targets = groups.draw(config, np.random.default_rng(0), (20, 7))
    for own, wanted in zip(tokens.astype(int) - 1, targets, strict=True):
        chain = [product(own[:n]) for n in (2, 4, 7)]
        assert list(own[7:]) == [60, *chain[:2]]
        assert list(wanted[7:]) == chain
        assert list(wanted[4:7]) == [product(own[4:end]) for end in (5, 6, 7)]
    short, _ = groups.draw(config, np.random.default_rng(0), (20, 2))
    assert (short[:, :7] != 1).any(0).tolist() == [1, 0, 1, 0, 1, 0, 0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    data = {"group": "s3", "length": 6, "chain": 5, "eval_examples": 128}
    settings = {"shapes": ["1x4"], "seeds": [0], "data": data, "profile.enabled": False}
    settings |= {"train.steps": 700, "train.learning_rate": 1e-2, "train.curriculum": False}
    settings |= {"train.optimiser": "muon", "train.clip": 1.0, "train.eval_every": 700}
    settings |= {"model.width": 32, "model.mlp_dim": 64, "train.schedule": "cosine"}
    wideattn.compare(wideattn.load_study("a5-small", settings), folder)
    assert "| 1x4 | 1 | 32 | 5 |" in (folder / "report.md").read_text()
    return wideattn.load_run(folder / "runs/1x4-seed0")


def test_one_layer_with_a_full_chain_multiplies_six_elements(run):
    result = json.loads((run.folder.path / "result.json").read_text())
    assert min(result["test_accuracy_by_position"]) >= 0.95
    assert result["test_answer_accuracy"] == result["test_accuracy_by_position"][5]
    elements, table = [3, 1, 4, 1, 5, 2], groups.products("s3")
    chain = [str(product(elements[:n], table)) for n in range(1, 7)]
    assert run.generate(["3 1 4 1 5 2"]) == [" ".join(chain)]
    assert list(run.predict(["3 1 4 1 5 2", "3 1 4"]).label) == [chain[5], chain[2]]


def test_it_is_scored_on_its_own_chain_and_never_the_given_one(run):
    """Untrained weights write a wrong chain, so the two differ."""
    programs, split = programs_for(expand(run.study)[0]), run.own_data(run.study.data).test
    weights = programs.training.initial(np.int32(1)).weights
    model, tokens = programs.blueprint.model(weights), split.tokens().astype(int)
    tokens[:, 7:] = 0
    written = []
    for position in range(6, 12):
        written.append(np.asarray(model(tokens))[:, position].argmax(-1))
        tokens[:, position + 1 : position + 2] = written[-1][:, None] + 1
    right = np.stack(written, 1) == split.targets()[:, 6:]
    scores = evaluation.score(programs.inference, weights, split, "accuracy").scores
    np.testing.assert_allclose(scores["accuracy_by_position"], right.mean(0), atol=1e-5)


def test_what_a_chain_cannot_do_is_refused(run):
    with pytest.raises(UserError, match="follows 6 elements, and it has 7"):
        run.predict("1 1 1 1 1 1 1")
    with pytest.raises(UserError, match="from 1 to 6 tokens"):
        run.generate("1", 7)
    with pytest.raises(UserError, match="answers through a chain"):
        explain.page(run, "1 2")


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("a5-small", {"data.chain": 6}, "only 5 prefix products"),
        ("a5-small", {"data.chain": 2, "model.causal": False}, "needs model.causal"),
        ("a5-small", {"data.chain": 2, "train.denoise": 0.1}, "train.denoise"),
        ("a5-small", {"data.chain": 5, "profile.lengths": [5]}, "at least 7"),
        ("hops-small", {"data.chain": 2}, "for the task a5"),
    ],
)
def test_settings_that_do_not_go_with_a_chain(preset, settings, message):
    with pytest.raises(UserError, match=message):
        wideattn.load_study(preset, settings)
