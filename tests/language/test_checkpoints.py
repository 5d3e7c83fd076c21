"""Pretrained language models: their function, what is refused, and training on from them."""

import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer

import wideattn
from tests import corpora
from tests.language.checkpoints import saved
from tests.pretrained.checkpoints import ONLINE
from tests.studies import TINY, cli
from tests.trained import plain_llama
from wideattn.hf.language_config import EXAMPLE
from wideattn.system.errors import UserError
from wideattn.trained.export import export

IDS = np.random.default_rng(0).integers(296, size=40)


def study_of(folder, **changes):
    return wideattn.load_study("corpus-small", {"model.pretrained": str(folder)} | changes)


def logits_of(folder):
    return wideattn.build_model(study_of(folder), "2x4")(IDS[None] + 1)[0]


@pytest.mark.parametrize(
    "options",
    [{}, {"tie_word_embeddings": True, "dtype": ml_dtypes.bfloat16, "files": 3}],
    ids=["untied", "tied, in three files of bfloat16"],
)
def test_it_computes_what_a_plain_llama_does(tmp_path, options):
    expected = plain_llama.logits(*saved(tmp_path, **options), IDS)
    np.testing.assert_allclose(logits_of(tmp_path), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "gemma"}, "model_type = 'gemma'"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"attention_bias": True}, "attention_bias"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"rope_scaling": {"type": "longrope"}}, "rope_scaling.rope_type = 'longrope'"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2, "mscale": 2}}, "mscale"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"hidden_size": None}, "damaged"),
        ({"intermediate_size": 32}, "no model.layers.0.mlp.gate_proj.weight of the shape"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight, for which"),
        ({"vocab_size": 280}, "290 tokens"),
    ],
)
def test_what_would_be_another_function_is_refused_by_name(tmp_path, changes, named):
    saved(tmp_path, **changes)
    with pytest.raises(UserError, match=named):
        study_of(tmp_path)


def test_a_sliding_window_limits_the_length(tmp_path):
    saved(tmp_path, model_type="mistral", sliding_window=16)
    assert study_of(tmp_path).data.length == 16
    with pytest.raises(UserError, match="beyond sliding_window = 16"):
        study_of(tmp_path, **{"data.length": 17})
    done = cli("generate", tmp_path, "the film", "--tokens", 20)
    assert done.returncode == 2 and "sliding_window = 16" in done.stderr


def test_damaged_weights_and_other_sizes_are_refused(tmp_path):
    saved(tmp_path)
    for given in ({"model.width": 32}, {"depths": [2]}):
        with pytest.raises(UserError, match=r"Leave (the setting|out)"):
            study_of(tmp_path, **given)
    file = tmp_path / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file(tensors | {"model.norm.weight": np.full(16, np.nan, "f4")}, file)
    with pytest.raises(UserError, match="NaN or infinity in model"):
        logits_of(tmp_path)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UserError, match="cut short"):
        study_of(tmp_path)


def test_it_generates_greedily_after_its_start_token(tmp_path):
    config, tensors = saved(tmp_path, adds_start=True)
    library = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    ids = library.encode("the film").ids
    for _ in range(5):
        ids.append(int(plain_llama.logits(config, tensors, np.array(ids))[-1, :290].argmax()))
    done = cli("generate", tmp_path, "the film", "--tokens", 5, "--format", "jsonl")
    assert json.loads(done.stdout)["continuation"] == library.decode(ids).removeprefix("the film")


def test_it_trains_on_and_its_export_opens_again(tmp_path):
    scaling = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 16}
    saved(tmp_path / "source", rope_scaling=scaling, tie_word_embeddings=True)
    changes = {"data.path": str(corpora.saved(tmp_path / "a.jsonl", corpora.texts()))}
    changes |= {"seeds": [0], "profile.enabled": False, "model.unroll": "auto"}
    changes |= {"train": {"steps": 3, "warmup": 1, "learning_rate": 1e-5}}
    wideattn.compare(study_of(tmp_path / "source", **changes), tmp_path / "out")
    source = logits_of(tmp_path / "source")
    (tmp_path / "source").rename(tmp_path / "gone")
    run = wideattn.load_run(tmp_path / "out/runs/2x4-seed0")
    trained = run.model(IDS[None] + 1)[0]
    assert 0 < abs(trained - source).max() < 0.05
    export(run, "hf", tmp_path / "export", False, 0)
    np.testing.assert_allclose(logits_of(tmp_path / "export"), trained, atol=1e-4)


def errors_of(*arguments, env=None):
    line = [sys.executable, "-m", "tests.language.against_transformers", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, cwd=TINY.parents[1], env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.references
def test_each_family_gives_the_logits_of_transformers_and_so_does_its_export(tmp_path):
    errors = errors_of(tmp_path)
    assert len(errors) == 12 and max(errors.values()) < 1e-4, errors


@pytest.mark.slow
@pytest.mark.references
@pytest.mark.skipif(not os.getenv("WIDEATTN_TEST_HUB"), reason="it downloads: WIDEATTN_TEST_HUB=1")
def test_smollm2_gives_the_logits_of_transformers(tmp_path):
    assert errors_of(tmp_path, EXAMPLE, env=ONLINE)[EXAMPLE] < 1e-4
