import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import wideattn
from tests.model.models import architecture, assert_close, logits, random_weights, tokens_of
from tests.studies import ONE_RUN, cli, tiny
from wideattn.classify import mistakes
from wideattn.classify.onnx import export as for_onnx
from wideattn.classify.onnx import model as onnx_model
from wideattn.classify.onnx import predict
from wideattn.model.weights import Blueprint
from wideattn.system.errors import UserError
from wideattn.trained import evaluate, files
from wideattn.trained.explain import page as explain
from wideattn.trained.export.for_jax import export as export_for_jax

EVERY_POSITION = {"pool": "none", "causal": True}
TEXTS = ["a FINE film", "  dull x² हिन्दी, Cafe\u0301", "", "fine " * 99]


@pytest.mark.parametrize(
    "changes",
    [
        {"ngrams": [2, 5], "ngram_rows": 1000, "scale_embeddings": True, "layers": 1},
        {
            "block": "post-ln",
            "embedding": "bert",
            "separator": 3,
            "head": "linear",
            "convolution": 4,
        },
        {"block": "parallel", "positions": "rotary", "head_dim": 5},
        {"block": "shaped", "positions": "learned", "inputs": 2},
        {"embedding": "patches", "patch": 3, "image_side": 4, "length": 16, "layers": 1}
        | {"inputs": 2, "compare_pairs": True, "scale_embeddings": True},
        {"block": "shaped", "ngrams": [3], "convolution": 3} | EVERY_POSITION,
        {"parameterisation": "completep", "pool": "mean", "loop": {"repeats": 2, "before": 1}},
        {"block": "llama", "heads": 4, "queries_per_key": 2},
        {"block": "llama", "tie_embeddings": True, "classes": 10} | EVERY_POSITION,
        pytest.param({"block": "unshaped", "denoising": True}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_graph_equals_the_model_at_any_batch_and_length(changes):
    config = architecture(**changes)
    weights, tokens = random_weights(config), tokens_of([12, 5, 1, 7])
    session = onnxruntime.InferenceSession(onnx_model.onnx_model(Blueprint(config).model(weights)))
    tokens = tokens.reshape(config.tokens_shape(-1, 12)).astype(np.int64)
    expected = np.asarray(logits(config, weights, tokens))
    (found,) = session.run(None, {"tokens": tokens})
    scored = tokens != 0 if config.pool == "none" else ...
    assert_close(found[scored], expected[scored])
    (alone,) = session.run(None, {"tokens": tokens[-1:, ..., :7]})
    assert_close(alone[0], expected[-1, :7] if config.pool == "none" else expected[-1])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Of words. One label in five is wrong."""
    out, words = tmp_path_factory.mktemp("words"), ("fine", "dull")
    rows = [(f"={words[n % 2]} Film {n}", words[(n + (n % 5 == 0)) % 2]) for n in range(400)]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(out / "a.csv", index=False)
    data = {"task": "text", "path": str(out / "a.csv"), "tokens": "word", "lowercase": True}
    train = {"steps": 60, "eval_every": 60, "checkpoint_every": 60}
    model = {"scale_embeddings": True, "dropout": 0}
    wideattn.compare(tiny(ONE_RUN | {"data": data, "train": train, "model": model}), out / "out")
    return wideattn.load_run(out / "out/runs/1x2-seed0")


def test_the_script_predicts_as_the_run_does_without_jax(run, tmp_path):
    threshold = run.predict(TEXTS, calibrated=True).probability.nlargest(3).iloc[1:].mean()
    for_onnx.export(run, tmp_path, abstain_below=threshold)
    blocked = "import sys, runpy; sys.modules.update(jax=None, wideattn=None, pandas=None); "
    script = blocked + "sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    line = [sys.executable, "-c", script, tmp_path / "predict.py", *TEXTS]
    lines = subprocess.run(line, capture_output=True, check=True).stdout.splitlines()
    found, expected = (
        pd.DataFrame(map(json.loads, lines)),
        run.predict(TEXTS, abstain_below=threshold),
    )
    assert 0 < expected.label.isna().sum() < len(TEXTS)
    assert found.label.fillna("").tolist() == expected.label.fillna("").tolist()
    np.testing.assert_allclose(found.probability, expected.probability, atol=1e-5)


def test_an_export_that_differs_from_its_run_is_not_written(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(onnx_model, "sinusoids", lambda n, width: np.ones((n, width)))
        with pytest.raises(UserError, match="off, so nothing was written"):
            for_onnx.export(run, tmp_path)
    monkeypatch.setattr(predict.Classifier, "_ids", lambda self, text: [1])
    with pytest.raises(UserError, match="as other tokens"):
        for_onnx.export(run, tmp_path)
    assert not list(tmp_path.iterdir())


def test_other_attention_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "architecture", architecture(attention="linear"))
    with pytest.raises(UserError, match=r"needs softmax attention, and .* has linear"):
        for_onnx.export(run, tmp_path)


def test_the_temperature_is_the_best_on_validation_and_changes_no_label(run):
    validation = run.own_data(run.study.data).validation
    found = run.logits(validation.tokens())
    margins = (found[:, 1] - found[:, 0]) * (2 * validation.labels - 1)
    grid = np.geomspace(0.25, 20, 2000)
    best = grid[np.logaddexp(0, -margins[:, None] / grid).mean(0).argmin()]
    assert run.temperature == pytest.approx(best, rel=0.01)
    plain, calibrated = run.predict(TEXTS), run.predict(TEXTS, calibrated=True)
    assert plain.label.equals(calibrated.label)
    assert not np.allclose(plain.probability, calibrated.probability)

    unrecorded = wideattn.load_run(run.folder.path)
    unrecorded.result["temperature"] = None
    assert unrecorded.temperature == run.temperature


@pytest.mark.parametrize("form", ["table", "csv", "jsonl"])
def test_abstaining_leaves_the_label_out(run, form):
    text = "".join(files.predictions(run, [("",)], form, abstain_below=1))
    assert "empty: no token; abstained" in text
    assert "nan" not in text.lower()


def test_mistakes_come_with_their_texts_and_label_names(run):
    found = mistakes.table(run, run.study.data, "test")
    source = pd.read_csv(run.study.data.path).iloc[found.example]
    assert len(found) == round((1 - run.result["test_accuracy"]) * run.result["test_examples"]) > 0
    assert found[["text", "label"]].to_numpy().tolist() == source.to_numpy().tolist()
    assert found.prediction.tolist() == run.predict(found.text).label.tolist()


def test_explain_shows_what_the_model_saw(run):
    page, summary = explain.page(run, "A FINE, zebra film")
    assert "FINE" not in page
    assert "Not in its vocabulary, and so all read alike: 'a', 'zebra'." in summary
    assert '<span class="cut">, </span>' in page
    assert summary[1].startswith("Runners-up: ")


@pytest.mark.slow
def test_the_commands(run, tmp_path):
    assert "'=" in cli("mistakes", run.folder.path).stdout
    done = cli("export", run.folder.path, "--format", "onnx", "--out", tmp_path, "--calibrated")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "config.json").read_text())["temperature"] == run.temperature
    assert cli("predict", run.folder.path, "a", "--abstain-below", 80).returncode == 2


@pytest.mark.parametrize("export", [for_onnx.export, export_for_jax], ids=["onnx", "jax"])
def test_an_export_replaces_an_earlier_one_and_nothing_else(run, tmp_path, export):
    (tmp_path / "config.json").write_text('{"labels": "mine"}')
    with pytest.raises(UserError, match=r"config\.json is not from an export"):
        export(run, tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"labels": "mine"}']

    export(run, tmp_path / "edited")
    config = tmp_path / "edited/config.json"
    config.write_text(config.read_text().replace('"task": "text"', '"task": "mine"'))
    with pytest.raises(UserError, match=r"config\.json .* edited since"):
        export(run, tmp_path / "edited")

    names = export(run, tmp_path / "new")
    assert export(run, tmp_path / "new") == names
    (tmp_path / "new" / names[1]).write_text("my edit")
    with pytest.raises(UserError, match="edited since"):
        export(run, tmp_path / "new")


def test_the_script_takes_what_the_library_takes_and_abstains_where_it_does(run, tmp_path):
    for_onnx.export(run, tmp_path, abstain_below=0.01)
    classifier, texts = predict.Classifier(tmp_path), [*TEXTS, "zzz " * 99 + "fine", "zzz"]
    abstained = [one["label"] is None for one in classifier.predict(text for text in texts)]
    assert abstained == list(run.predict(texts, abstain_below=0.01).label.isna())
    for wrong, message in ((pd.DataFrame({"text": texts}), "column"), ([np.nan], "1 text")):
        with pytest.raises(ValueError, match=message):
            classifier.predict(wrong)
    line = [sys.executable, tmp_path / "predict.py", "--help"]
    assert "python predict.py" in subprocess.run(line, capture_output=True, text=True).stdout


def test_the_script_puts_fewer_long_texts_in_a_batch():
    assert list(map(len, predict._batches([1023] * 2 + [10] * 40))) == [32, 8, 1, 1]


@pytest.mark.parametrize("has_record", [True, False])
def test_evaluating_a_file_says_how_much_of_it_was_trained_on(run, tmp_path, capsys, has_record):
    copy = shutil.copytree(run.folder.path, tmp_path / "run")
    if not has_record:
        (copy / "training-hashes.bin").unlink()
    table = pd.read_csv(run.study.data.path)
    table.assign(text=table.text.str.upper().str.replace(" ", "  ")).to_csv(tmp_path / "b.csv")
    found = evaluate.on_file(wideattn.load_run(copy), run.study.data, str(tmp_path / "b.csv"))
    assert found["in_train"] == run.card["examples"]["train"]
    assert found["examples"] == len(table) - found["in_train"]
    assert "are training texts" in capsys.readouterr().err
