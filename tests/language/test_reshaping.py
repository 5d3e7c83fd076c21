"""Shallower models of a pretrained one: how they are fitted, healed, judged and exported."""

import json
import shutil

import gguf
import jax
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from etils import epath
from scipy.special import log_softmax

import wideattn
from tests.language.checkpoints import mild, reshaping, saved
from tests.studies import cli, outcome
from tests.trained import plain_llama
from wideattn.config.shapes import Shape
from wideattn.config.sweep import expand
from wideattn.data import dataset
from wideattn.hf import language_config
from wideattn.hf.language_weights import LanguageWeights
from wideattn.language.reshaping import choosing, groups, refitting, regression
from wideattn.language.reshaping.branches import Layer, units_of
from wideattn.language.reshaping.groups import Group
from wideattn.language.reshaping.streams import Streamer
from wideattn.language.reshaping.survey import Survey
from wideattn.model.execution import PLAIN
from wideattn.model.heads import Unembedding
from wideattn.objectives import chunked
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError
from wideattn.trained.export import export

IDS = np.random.default_rng(0).integers(290, size=16)
HEALING = {"shapes": ["3x4", "2x6"], "train.steps": 30, "train.warmup": 2}
HEALING |= {"train.learning_rate": 3e-3, "train.eval_every": 15}


def study_of(source, **changes):
    return wideattn.load_study("reshape", reshaping(source, **changes))


def logits_of(run):
    return np.asarray(wideattn.load_run(run).model(IDS[None] + 1)[0])


@pytest.fixture(scope="module")
def healed(tmp_path_factory):
    root = tmp_path_factory.mktemp("reshape")
    saved(root / "random", layers=4, edit=mild, adds_start=True)
    (root / "random/chat_template.jinja").write_text("{{ messages[0].content }}")
    settings = reshaping(root / "random") | {"train.steps": 300, "train.learning_rate": 0.01}
    study = wideattn.load_study("corpus-small", settings | {"train.optimiser": "adamw"})
    export(wideattn.train(study, "4x4", out=root / "trained"), "hf", root / "source", False, 0)
    tensors = safetensors.numpy.load_file(root / "source/model.safetensors")
    plain = json.loads((root / "source/config.json").read_text()), tensors
    changes = HEALING | {"profile.enabled": True, "profile.peak_memory": False}
    wideattn.compare(study_of(root / "source", **changes), root / "out")
    return root / "out", plain


def test_the_default_shapes_follow_the_source_and_the_mlp_follows_the_heads(tmp_path):
    saved(tmp_path / "source", layers=30)
    assert study_of(tmp_path / "source").shapes == ["30x4", "27x4", "24x4", "20x4"]
    study = study_of(tmp_path / "source", shapes=["20x6"])
    assert (study.shapes, study.compare.reference) == (["30x4", "20x6"], "30x4")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"shapes": ["1x3"]}, "can hold a part of such a group. 1x4 can"),
        ({"shapes": ["3x4"]}, "at most its layers"),
        ({"depths": [1]}, "give shapes"),
        ({"shapes": ["1x4"], "compare.reference": "1x4"}, "Leave the setting out"),
        ({"model.ngrams": [2]}, "no model.ngrams"),
    ],
)
def test_what_cannot_be_made_is_refused_on_loading(tmp_path, changes, words):
    saved(tmp_path / "source")
    with pytest.raises(UserError, match=words):
        study_of(tmp_path / "source", **changes)


def test_a_start_token_begins_every_window_and_prompt_and_no_token_goes_unscored(tmp_path):
    saved(tmp_path / "plain")
    saved(tmp_path / "source", adds_start=True)
    file = tmp_path / "source/tokenizer.json"
    parts = json.loads(file.read_text())
    parts["post_processor"]["special_tokens"]["<|endoftext|>"]["ids"] = [7]  # not the end token
    file.write_text(json.dumps(parts))
    study = study_of(tmp_path / "source", shapes=["1x4"])
    plain, begun = (
        dataset.load(one.data).test.batch() for one in (study_of(tmp_path / "plain"), study)
    )
    assert (begun["tokens"][:, 0] == 8).all()
    np.testing.assert_array_equal(begun["tokens"][:, 1:], plain["tokens"][:, 1:])
    np.testing.assert_array_equal(begun["targets"], plain["targets"])

    run = wideattn.train(study, "1x4", out=tmp_path / "run")
    (own_text,) = tmp_path.glob("**/own-text.json")
    assert {(row[0], len(row)) for row in json.loads(own_text.read_text())} == {(8, 16)}
    assert run.encode("a film")[0].tolist() == [8, *run.tokeniser.tokens("a film")]


def test_a_chat_model_is_fitted_on_chats_of_its_own(tmp_path):
    saved(tmp_path / "source")
    turns = "{% if tools is not none %}{{ tools | tojson }}{% endif %}"
    turns += "{% for m in messages %}{{ eos_token }}a {{ m.content }}{{ eos_token }}{% endfor %}"
    settings = {"chat_template": turns, "eos_token": {"content": "<|endoftext|>"}}
    (tmp_path / "source/tokenizer_config.json").write_text(json.dumps(settings))
    run = wideattn.train(study_of(tmp_path / "source", shapes=["1x4"]), "1x4", out=tmp_path / "run")
    (own_text,) = tmp_path.glob("**/own-text.json")
    rows = np.array(json.loads(own_text.read_text()))
    assert (rows[:, :2] == [run.tokeniser.end + 1, *run.tokeniser.tokens("a")]).all()
    assert rows.shape[1] == 16 and len(set(rows[:, 2])) > 1


def test_a_template_that_fails_leaves_the_fit_without_chats(tmp_path, capsys):
    saved(tmp_path / "source")
    settings = {"chat_template": "{{ messages | tojson(ensure_ascii=False) }}"}
    (tmp_path / "source/tokenizer_config.json").write_text(json.dumps(settings))
    wideattn.train(study_of(tmp_path / "source", shapes=["1x4"]), "1x4", out=tmp_path / "run")
    assert "the fit has no chats" in capsys.readouterr().err


def test_only_a_pretrained_language_model_takes_no_steps():
    with pytest.raises(UserError, match="steps = 0 is for a pretrained language model"):
        wideattn.load_study("demo", {"train.steps": 0})


def test_the_sources_own_shape_keeps_every_logit(healed):
    out, plain = healed
    own = wideattn.build_model(wideattn.load_study(out), "4x4")(IDS[None] + 1)[0]
    np.testing.assert_array_equal(logits_of(out / "runs/4x4-seed0"), own)
    np.testing.assert_allclose(own, plain_llama.logits(*plain, IDS), atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3"])
def test_a_layer_of_attention_and_one_of_an_mlp_merge_into_one_that_loses_nothing(tmp_path, family):
    idle = "layers.1.mlp.down_proj", "layers.2.self_attn.o_proj"

    def edit(name, x):
        return 0 * x if any(one in name for one in idle) else mild(name, x)

    saved(tmp_path / "source", layers=4, edit=edit, model_type=family)
    config = language_config.read(str(tmp_path / "source"))
    source, sizes = LanguageWeights(config), config.architecture("float32")
    streamer = Streamer(sizes, jax.devices())
    fitted_on, other = np.random.default_rng(0).integers(1, 290, (2, 40, 64))
    refitter = refitting.Refitter(
        streamer, lambda index: Layer.of(source.layer(index)), streamer.embedded(source, fitted_on)
    )
    refitter.pass_unchanged(Group(range(1), (0,)))
    merged = refitter.fitted(Group(range(1, 3), (1, 2)), units_of(sizes))

    model = wideattn.build_model(study_of(tmp_path / "source", **{"data.length": 64}), "4x4")
    _, before, _, after, _ = map(np.asarray, model.hidden_states(other[:32]))
    (found,) = streamer.after(merged, streamer.placed(before))
    assert np.linalg.norm(found - after) < 0.05 * np.linalg.norm(after - before)


def test_the_loss_without_a_layer_is_that_of_a_plain_llama_without_it(healed):
    out, (config, tensors) = healed
    run = wideattn.load_run(out / "runs/4x4-seed0")
    windows = run.own_data(run.study.data).train.sample(2048)
    without = {k: x * ("layers.2." not in k or "norm" in k) for k, x in tensors.items()}
    losses = [
        -log_softmax(plain_llama.logits(config, without, tokens - 1), -1)[np.arange(16), targets]
        for tokens, targets in zip(windows["tokens"], windows["targets"], strict=True)
    ]
    layers = pd.read_csv(out / "layers.csv")
    assert layers.loss_without[2] == pytest.approx(np.mean(losses), abs=1e-4)
    before, after = np.array(run.model.hidden_states(windows["tokens"]))[2:4]
    cosines = (
        (before * after).sum(-1) / np.linalg.norm(before, axis=-1) / np.linalg.norm(after, axis=-1)
    )
    assert layers.turn[2] == pytest.approx(1 - cosines.mean(), abs=1e-5)


def test_the_divergence_and_the_agreement_are_those_of_whole_logits(healed):
    out, _ = healed
    runs = [wideattn.load_run(out / f"runs/{shape}-seed0") for shape in ("4x4", "2x6")]
    tokens = runs[0].own_data(runs[0].study.data).test.batch()["tokens"]
    theirs, ours = (
        log_softmax(np.asarray(run.model(tokens), float), -1)[tokens != 0] for run in runs
    )
    row = pd.read_csv(out / "reshaping.csv").set_index("shape").loc["2x6"]
    assert row.divergence == pytest.approx(
        (np.exp(theirs) * (theirs - ours)).sum(1).mean(), rel=1e-3
    )
    assert row.agreement == pytest.approx((theirs.argmax(1) == ours.argmax(1)).mean())
    assert row.divergence_low < row.divergence < row.divergence_high and row.token_ms > 0


def test_healing_lowers_the_divergence_and_leaves_the_embeddings(healed):
    out, (_, tensors) = healed
    run = wideattn.load_run(out / "runs/2x6-seed0")
    losses = [row["loss"] for row in run.folder.metrics()]
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])
    assert run.result["validation_loss"] <= min(
        one["loss"] for one in run.result["reshaping"]["validation"].values()
    )
    assert (run.architecture.mlp_dim, run.architecture.key_heads) == (36, 3)
    np.testing.assert_array_equal(run.weights["logits.kernel"], tensors["lm_head.weight"].T)


def test_healing_that_harms_is_undone(healed, tmp_path):
    changes = HEALING | {"train.learning_rate": 5.0, "train.clip": 0}
    source = healed[0].parent / "source"
    harmed = wideattn.train(study_of(source, **changes), "3x4", out=tmp_path / "harmed")
    wideattn.train(study_of(source, shapes=["3x4"]), "3x4", out=tmp_path / "unhealed")
    assert (harmed.result["steps"], harmed.result["best_step"]) == (30, 0)
    np.testing.assert_array_equal(logits_of(tmp_path / "harmed"), logits_of(tmp_path / "unhealed"))


def test_a_reshaping_that_is_cut_short_goes_on_from_its_last_layer(healed, tmp_path, monkeypatch):
    fitted, calls = refitting.Refitter.fitted, []

    def stopping(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return fitted(*arguments)

    monkeypatch.setattr(refitting.Refitter, "fitted", stopping)
    study = study_of(healed[0].parent / "source", **HEALING)
    with pytest.raises(KeyboardInterrupt):
        wideattn.train(study, "2x6", out=tmp_path)
    wideattn.train(study, "2x6", out=tmp_path)
    assert calls[2][1] == calls[1][1] != calls[0][1]
    assert outcome(tmp_path) == outcome(healed[0] / "runs/2x6-seed0")


def test_a_rerun_fits_its_shape_afresh_and_no_other(healed, tmp_path):
    out = shutil.copytree(healed[0], tmp_path / "out")
    runs = expand(wideattn.load_results(out).study)
    choosing.forget(runs, {"3x4-seed0"}, StudyFolder(epath.Path(out)))
    assert [file.parent.name for file in out.glob("reshaped/*/*/chosen.json")] == ["2x6"]


def test_the_fastest_shape_within_the_margin_is_recommended_and_may_be_the_source(healed, tmp_path):
    out = shutil.copytree(healed[0], tmp_path / "out")
    profile = pd.read_csv(out / "profile.csv")
    profile["latency_ms"] = profile["shape"].map({"4x4": 4.0, "3x4": 3.0, "2x6": 2.0})
    profile.to_csv(out / "profile.csv", index=False)
    settings = (out / "study.toml").read_text()
    source = pd.read_csv(out / "runs/4x4-seed0/predictions.csv")
    for shape, gap in {"3x4": 0.1, "2x6": 0.3}.items():
        file = out / f"runs/{shape}-seed0/predictions.csv"
        pd.read_csv(file).assign(bits_per_byte=source.bits_per_byte + gap).to_csv(file, index=False)
    for margin, shape in ((0.05, "4x4"), (0.2, "3x4"), (0.4, "2x6")):
        (out / "study.toml").write_text(settings.replace("margin = 0.05", f"margin = {margin}"))
        done = cli("report", out)
        assert json.loads((out / "recommendation.json").read_text())["choice"] == shape
        assert ("--set compare.margin=0.1" in done.stdout) == (shape == "4x4")
    assert "Use 2x6" in done.stdout and "2.00 times as fast" in done.stdout
    assert "Where the source uses its depth" in (healed[0] / "report.html").read_text()


def test_both_exports_keep_the_context_the_tokeniser_and_the_chat_template(healed, tmp_path):
    run, source = wideattn.load_run(healed[0] / "runs/2x6-seed0"), healed[0].parent / "source"
    export(run, "hf", tmp_path / "hf", False, 0)
    for name in ("tokenizer.json", "chat_template.jinja"):
        assert (tmp_path / "hf" / name).read_text() == (source / name).read_text()
    again = wideattn.load_study("corpus-small", {"model.pretrained": str(tmp_path / "hf")})
    assert again.data.length == 64
    logits = wideattn.build_model(again, "2x6")(IDS[None] + 1)
    np.testing.assert_allclose(logits, run.model(IDS[None] + 1), atol=1e-4)

    (file, _) = export(run, "gguf", tmp_path / "gguf", False, 0)
    fields = {name: one.contents() for name, one in gguf.GGUFReader(file).fields.items()}
    assert fields["tokenizer.chat_template"] == "{{ messages[0].content }}"
    assert (fields["llama.context_length"], fields["llama.attention.head_count"]) == (64, 6)
    assert (fields["tokenizer.ggml.pre"], fields["tokenizer.ggml.add_bos_token"]) == ("gpt-2", True)


def test_the_chunked_divergence_has_the_plain_ones_value_and_gradient():
    rng = np.random.default_rng(0)
    ours, theirs = rng.normal(size=(2, 3, 100, 8)).astype("f4")
    last = Unembedding(rng.normal(size=(8, 30_000)).astype("f4"))

    def in_chunks(features):
        rows = chunked.Rows(features, np.zeros((3, 100), int), np.ones((3, 100), "f4"), theirs)
        return chunked.total_loss(last, rows, 0, PLAIN)

    def plain(features):
        p, q = (jax.nn.log_softmax(x @ last.kernel) for x in (theirs, features))
        return (jax.numpy.exp(p) * (p - q)).sum()

    for found, wanted in zip(
        *(jax.value_and_grad(f)(ours) for f in (in_chunks, plain)), strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


def test_the_unit_that_goes_is_the_one_without_which_a_refit_is_best():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 12)) @ rng.normal(size=(12, 12))
    y, prior = x @ rng.normal(size=(12, 3)) + rng.normal(size=(200, 3)), rng.normal(size=(12, 3))
    penalty = regression.RIDGE * np.median((x**2).sum(0))
    inputs = np.vstack([x, penalty**0.5 * np.eye(12)])
    targets = np.vstack([y, penalty**0.5 * prior])
    errors = [
        np.linalg.lstsq(np.delete(inputs, [2 * unit, 2 * unit + 1], 1), targets)[1].sum()
        for unit in range(6)
    ]
    moments = regression.Moments(x.T @ x, x.T @ y).toward(prior)
    assert set(range(6)) - set(regression.most_useful(moments, 2, 5)) == {np.argmin(errors)}
    np.testing.assert_allclose(moments.solved(), np.linalg.lstsq(inputs, targets)[0], atol=1e-5)


def test_groups_cover_the_source_and_a_wide_layer_draws_on_its_neighbours():
    cosines = 1 - abs(np.subtract.outer(*[np.cumsum([0, 9, 5, 1, 1, 5, 9])] * 2)) / 50
    survey = Survey(cosines.tolist(), 0, [], [90, 1, 1, 90, 1, 1])
    found = groups.by_method(survey, Shape(4, 6), source_heads=4)
    spans = {method: [list(one.replaces) for one in own] for method, own in found.items()}
    assert spans == {
        "merging": [[0], [1, 2], [3], [4, 5]],
        "plain dropping": [[0], [1, 2, 3], [4], [5]],
    }
    assert [one.draws_on for one in found["merging"]] == [(0, 1), (1, 2), (3, 4), (4, 5)]
    dropping = groups.by_method(survey, Shape(4, 4), source_heads=4)["dropping"]
    assert [one.draws_on for one in dropping] == [(0,), (1,), (3,), (4,)]
