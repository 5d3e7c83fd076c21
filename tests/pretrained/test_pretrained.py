import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import jax
import numpy as np
import pandas as pd
import pytest

import wideattn
from tests.pretrained.checkpoints import COMMIT, ONLINE, VOCABULARY, hidden_states, saved
from tests.studies import TINY, cli, outcome, sets
from wideattn.classify.onnx import export as onnx_folder
from wideattn.classify.onnx.predict import Classifier
from wideattn.data.tokens import encoders
from wideattn.system.errors import UserError
from wideattn.trained import evaluate, files
from wideattn.trained.explain import page as explain
from wideattn.trained.export.for_jax import export


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("bert"), layers=4)


def study_of(folder, settings=None):
    own = {"model.pretrained": str(folder), "shapes": ["4x2"], "data.pair_column": "pair"}
    return wideattn.load_study("finetune", own | (settings or {}))


def ids(text):
    return [VOCABULARY.index(name) for name in text.split()]


@pytest.mark.parametrize(
    ("shape", "hold", "groups", "mlps"),
    [
        ("4x2", "heads", [[0], [1], [2], [3]], 1),
        ("2x4", "heads+mlp", [[0, 1], [2, 3]], 2),
        ("1x8", "heads", [[0, 1, 2, 3]], 1),
        ("1x2", "none", [[0]], 1),
    ],
)
def test_a_shape_is_its_layers_side_by_side(bert, shape, hold, groups, mlps):
    model = wideattn.build_model(study_of(bert, {"shapes": [shape], "hold": hold}), shape)
    pair = ids("[CLS] fine film [SEP] a ##b [SEP]")
    expected = hidden_states(bert, pair, [0] * 4 + [1] * 3, groups, mlps)
    padded = np.array([[*pair[1:], 0, 0]])
    stream, first_row = jax.jit(lambda m: (m.hidden_states(padded)[-1], m.backbone(padded)))(model)
    np.testing.assert_allclose(stream[0, : len(pair)], expected, atol=2e-5)
    np.testing.assert_allclose(first_row[0], expected[0], atol=2e-5)


def test_a_pair_is_one_sequence_whose_longer_text_is_cut_and_whose_text_stays_text(bert):
    tokeniser = encoders.load(str(bert), length=7)
    (tokens,) = tokeniser.encode(["a b c d e f", "Fine FILM"])
    assert tokens.tolist() == ids("a b c [SEP] fine film [SEP] d e f")
    assert tokeniser.encode(["[SEP]é"])[0].tolist() == ids("[ s ##e ##p ] [UNK] [SEP]")


def test_the_preset_takes_its_sizes_and_its_commit_from_the_hub():
    model = wideattn.load_study("finetune").model
    assert (model.width, model.head_dim, model.mlp_dim, model.revision) == (96, 8, 192, COMMIT)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shapes": ["3x2", "1x6"]}, "3x2 cannot be made of .* These can: 4x2, 2x4, 1x8"),
        ({"shapes": ["1x3"], "hold": "none"}, "These can: 4x2, 3x2, 2x4, 2x2, 1x8, 1x6, 1x4, 1x2"),
        ({"hold": "params"}, "changes the width"),
        ({"data.length": 24}, "beyond the 24 positions .* at most 23"),
        ({"shapes": ["2x4"], "sweep.hold": ["heads", "heads+mlp"]}, "needs the unfolded shape"),
        ({"model.width": 64}, "model.width is 64, and .* needs 8"),
        ({"sweep.model.attention": ["softmax", "local"]}, 'needs "softmax"'),
        ({"model.sha256": "abc"}, "Give the checkpoint that it names"),
        ({"data.task": "listops"}, "classifies texts"),
        ({"model.pretrained": "no/such/folder"}, "neither a folder nor a name on the hub"),
        ({"model.pretrained": "nobody/nothing"}, "offline mode is enabled"),
    ],
)
def test_settings_that_cannot_work_are_refused(bert, settings, message):
    with pytest.raises(UserError, match=message):
        study_of(bert, settings)


@pytest.mark.parametrize(
    ("file", "kept", "message"),
    [
        ("model.safetensors", None, "has no model.safetensors. .* never read"),
        ("model.safetensors", -100, "model.safetensors is cut short"),
        ("config.json", 20, "config.json is damaged"),
        ("tokenizer.json", 20, "tokenizer.json is damaged"),
    ],
)
def test_a_missing_or_truncated_file_is_named(tmp_path, file, kept, message):
    path = saved(tmp_path, layers=4) / file
    path.write_bytes(path.read_bytes()[:kept]) if kept else path.unlink()
    with pytest.raises(UserError, match=message):
        study_of(tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mpnet"}, "architecture 'mpnet'. .* BERT, DistilBERT, RoBERTa"),
        ({"hidden_act": "relu"}, "hidden_act = 'relu'"),
        ({"intermediate_size": 5}, "has no encoder.layer.0.intermediate.dense.weight"),
    ],
)
def test_another_model_is_refused(tmp_path, config, message):
    with pytest.raises(UserError, match=message):
        study_of(saved(tmp_path, layers=4, **config))


@pytest.mark.slow
def test_a_name_that_the_hub_lacks_gets_one_message(tmp_path):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        done = cli("plan", "finetune", *sets("model.pretrained=nobody/nothing"), env=ONLINE | hub)
        server.shutdown()
    assert done.returncode == 2
    assert done.stderr.startswith('error: "nobody/nothing" is neither a folder nor a model')


@pytest.mark.slow
def test_a_fold_learns_resumes_and_then_needs_the_checkpoint_no_more(tmp_path):
    rows = [(f"{w} {n}", "film " * (n % 9 + 1), w) for n in range(100) for w in ("fine", "dull")]
    pd.DataFrame(rows, columns=["text", "pair", "label"]).to_csv(tmp_path / "a.csv", index=False)
    settings = {"data.path": str(tmp_path / "a.csv"), "shapes": ["1x4"], "seeds": [0]}
    settings |= {"train.batch": 8, "train.learning_rate": 0.02, "train.warmup": 4}
    settings |= {"train.steps": 120, "train.eval_every": 40, "profile.enabled": False}
    study, out = study_of(saved(tmp_path / "bert"), settings), tmp_path / "out"
    assert wideattn.compare(study, out).test_accuracy[0] > 0.9
    assert "frozen encoder" in pd.read_csv(out / "scores.csv").baseline.tolist()
    folder = out / "runs/1x4-seed0"
    assert json.loads((folder / "run.json").read_text())["sha256"] == study.model.sha256

    before = outcome(folder)
    (folder / "result.json").unlink()
    moved = shutil.move(tmp_path / "bert", tmp_path / "moved")
    wideattn.compare(study_of(moved, settings), out)
    assert outcome(folder) == before
    with pytest.raises(UserError, match=r"another study: model\.sha256"):
        wideattn.compare(study_of(saved(moved, remark="edited"), settings), out)

    shutil.rmtree(moved)
    run, pairs = wideattn.load_run(folder), [("fine 1", "film"), ("DULL é", "film " * 50)]
    assert run.predict(pairs).label.tolist()[0] == "fine"
    scores = evaluate.on_split(run, files.reading(run, {}, new_file=False), "test")
    assert scores["accuracy"] == run.result["test_accuracy"]
    assert "Not in its vocabulary, and so all read alike: 'é'." in explain.page(run, pairs[1])[1]
    assert "tokenizer.json" in export(run, tmp_path / "jax")
    onnx_folder.export(run, tmp_path / "onnx")
    expected = run.predict(pairs).iloc[:, 3:]
    np.testing.assert_allclose(
        Classifier(tmp_path / "onnx").probabilities(pairs), expected, atol=1e-5
    )


@pytest.mark.slow
def test_a_mesh_fine_tunes_like_one_device(bert):
    own = {"model.pretrained": str(bert), "data.task": "text", "data.length": 15}
    script = """
import json, sys, jax, numpy as np, wideattn
jax.config.update("jax_num_cpu_devices", 8)
from wideattn.config.sweep import expand
from wideattn.profiling.calls import random_batch
from tests.studies import programs_for
for mesh in ({"data": 1}, {"fsdp": 2, "tensor": 2, "pipeline": 2}):
    settings = json.loads(sys.argv[1]) | {"mesh": mesh, "shapes": ["2x4"], "train.steps": 9}
    run = expand(wideattn.load_study("finetune", settings))[0]
    programs = programs_for(run)
    state, batch = programs.initial_state(run.seed), random_batch(programs, programs.train.batch)
    step = programs.training.step(programs.architecture.length)
    for _ in range(3):
        state, metrics = step(state, batch, *programs.training.scalars(0, 10))
    print(float(metrics["loss"]))
"""
    line = [sys.executable, "-c", script, json.dumps(own)]
    done = subprocess.run(line, capture_output=True, text=True, cwd=TINY.parents[1])
    assert done.returncode == 0, done.stderr
    alone, spread = map(float, done.stdout.split())
    assert spread == pytest.approx(alone, rel=1e-4)


@pytest.mark.slow
@pytest.mark.references
@pytest.mark.skipif(not os.getenv("WIDEATTN_TEST_HUB"), reason="it downloads: WIDEATTN_TEST_HUB=1")
def test_unfolded_hidden_states_equal_those_of_transformers():
    line = [sys.executable, "-m", "tests.pretrained.against_transformers"]
    done = subprocess.run(line, capture_output=True, text=True, cwd=TINY.parents[1], env=ONLINE)
    assert done.returncode == 0, done.stderr
    gaps = json.loads(done.stdout)
    assert len(gaps) == 6
    assert max(gaps.values()) < 1e-4, gaps
