"""Studies of a corpus: budgets, sizes, scores, resuming, and the finished run."""

import json
import math
import re

import numpy as np
import pytest
from etils import epath
from scipy.special import log_softmax

import wideattn
from tests import corpora
from tests.corpora import saved, texts
from tests.studies import cli, outcome, tiny
from wideattn.config.sweep import models_of
from wideattn.model import counts
from wideattn.parallel.sizes import Machine
from wideattn.profiling import target
from wideattn.profiling.chips import CHIPS
from wideattn.store import stored_study
from wideattn.study.plan import Planned
from wideattn.system.errors import Stopped, UserError
from wideattn.trained import evaluate
from wideattn.trained.explain import page
from wideattn.training import loop
from wideattn.training.spec import resolve

RUN, TEST = "runs/2x4-seed0", texts(12, seed=1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    saved(folder / "data/train.jsonl", texts())
    saved(folder / "data/test.jsonl", TEST)
    wideattn.compare(corpora.study(folder / "data"), folder / "out")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    return wideattn.load_run(folder / "out" / RUN)


def test_the_scores_are_those_of_the_whole_logits_on_every_byte(run):
    end = run.tokeniser.end + 1
    stream = np.concatenate([[end, *run.tokens_of(text)] for text in TEST])
    padded = np.pad(stream[:-1], (0, -(len(stream) - 1) % 16)).reshape(-1, 16)
    chances = log_softmax(np.asarray(run.model(padded), float), -1).reshape(padded.size, -1)
    nats = -chances[np.arange(len(stream) - 1), stream[1:] - 1]
    assert run.result["test_loss"] == pytest.approx(nats.mean(), rel=1e-5)
    in_bits = nats.sum() / math.log(2) / len("".join(TEST).encode())
    assert run.result["test_bits_per_byte"] == pytest.approx(in_bits, rel=1e-5)
    assert run.folder.predictions().bits_per_byte.mean() == pytest.approx(in_bits, rel=1e-5)


def test_resumed_equals_unbroken(folder, tmp_path, monkeypatch):
    original = loop._Loop.validate_if_due

    def stopping(self):
        if self.step == 7:
            raise Stopped(15)
        original(self)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(loop._Loop, "validate_if_due", stopping)
        wideattn.compare(corpora.study(folder / "data"), tmp_path)
    wideattn.compare(corpora.study(folder / "data"), tmp_path)
    assert outcome(tmp_path / RUN) == outcome(folder / "out" / RUN)


def test_a_finished_run_evaluates_predicts_generates_and_explains(run, folder, tmp_path):
    recorded = run.result["test_bits_per_byte"]
    assert evaluate.on_split(run, run.study.data, "test")["bits_per_byte"] == recorded
    on_file = evaluate.on_file(run, run.study.data, str(folder / "data/test.jsonl"))
    assert (on_file["bits_per_byte"], on_file["in_train"]) == (recorded, 0)
    assert evaluate.on_file(run, run.study.data, str(folder / "data/tr*"))["in_train"] > 170
    with pytest.raises(UserError, match="is a prepared corpus"):
        evaluate.on_file(run, run.study.data, str(run.own_data(run.study.data).folder))

    first = np.asarray(run.model(np.array([[run.tokeniser.end + 1]])))[0, 0].argmax()
    assert run.generate("", tokens=1) == [run.tokeniser.text_of(np.array([first + 1]))]
    likeliest = np.asarray(run.model(run.tokens_of("the film")[None]))[0, -1].argmax()
    assert run.predict(["the film", "a"]).label[0] == run.labels[likeliest]
    assert run.generate("the film", tokens=1) == [run.tokeniser.text_of(np.array([likeliest + 1]))]
    assert "the 映画 was" in re.sub("</?span.*?>", "", page.page(run, ["the 映画 was"])[0])


def test_status_gives_tokens_a_second_and_the_share_of_a_known_peak(folder):
    assert "tokens/s" in cli("status", folder / "out").stdout
    run = models_of(wideattn.load_study("lm", {"train.batch": 8, "data.length": 500}))[0]
    on_two = Planned(resolve(run, Machine("gpu", 2)), {}, "", 989 * 10**12 // 2, CHIPS["h100"])
    assert on_two.speed(0.5) == "8,000 tokens/s, 50% of peak"


def test_a_budget_in_tokens_is_the_same_for_all_shapes(tmp_path):
    sizes = {"parameters": 1e6, "depths": [1, 3, 8], "train.batch": 10, "data.length": 100}
    study = wideattn.load_study(
        "corpus-small", sizes | {"sweep.train.tokens_per_parameter": [2, 5]}
    )
    assert [resolve(run).train.steps for run in models_of(study)] == [2000] * 3 + [5000] * 3
    (tmp_path / "study.toml").write_text(stored_study.text_of(study))
    assert stored_study.read(epath.Path(tmp_path / "study.toml")) == study
    (run, *_) = models_of(wideattn.load_study("corpus-small", sizes | {"train.tokens": 30_001}))
    assert (resolve(run).train.steps, resolve(run).train.warmup) == (31, 3)
    with pytest.raises(UserError, match=r"Both train\.steps and train\.tokens"):
        tiny({"train.steps": 5, "train.tokens": 2e9})


@pytest.mark.parametrize("multiple", [None, 16])
def test_hold_params_counts_a_llama_with_grouped_queries(multiple):
    sizes = {"hold": "params", "parameters": 2e6, "depths": [1, 6], "model.queries_per_key": 3}
    for run in models_of(wideattn.load_study("corpus-small", sizes | {"width_multiple": multiple})):
        model = run.study.model
        assert counts.block_weights(resolve(run).architecture) == pytest.approx(2e6, rel=0.02)
        assert run.shape.heads % 3 == model.width % (multiple or 2) == 0
        assert model.mlp_dim % (multiple or 1) == 0


def test_plan_counts_passes_and_logits(folder):
    study = corpora.study(folder / "data", {"train.steps": 1000})
    tokens = json.loads((folder / "out" / RUN / "run.json").read_text())["data"]["examples"][
        "train"
    ]
    said = " ".join(getattr(block, "text", "") for block in target.plan(study, "v5e-1"))
    assert f"128,000 tokens in 1,000 steps: {8000 / tokens:.3g} passes" in said
    large = wideattn.load_study("corpus", {"data.vocabulary": 128_000, "depths": [8]})
    said = " ".join(getattr(block, "text", "") for block in target.plan(large, "h100-8"))
    assert "take 134 GB, of which a device holds at most 2.15 GB" in said


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.queries_per_key": 3}, "must divide the 4 head"),
        ({"model.attention": "local", "model.block": "post-ln"}, "needs softmax attention"),
        ({"data.tokens": "word"}, "must lose no text"),
        ({"data.vocabulary": 200}, "at least 257"),
        ({"train.denoise": 0.1}, "not for a corpus"),
        ({"data.task": "lm"}, "is for the task corpus"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    with pytest.raises(UserError, match=message):
        corpora.study("anywhere", changes)


def test_a_classifier_cannot_tie_its_embeddings():
    with pytest.raises(UserError, match="for a language model"):
        tiny({"model.tie_embeddings": True})
