"""The export for transformers."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer

import wideattn
from tests import corpora
from tests.corpora import saved, texts
from tests.studies import TINY, cli
from tests.trained import plain_llama
from wideattn.data.tokens import subwords
from wideattn.system.errors import UserError
from wideattn.trained.export import export, for_hf

TEST = texts(12, seed=1)
PROMPTS = ["the film was", "a 映画", "it ends <|endoftext|> well"]


def trained(folder, changes=None):
    saved(folder / "data/train.jsonl", texts())
    saved(folder / "data/test.jsonl", TEST)
    path = folder / ("data/train.jsonl" if "data.task" in (changes or {}) else "data")
    wideattn.compare(corpora.study(path, changes), folder / "out")
    return wideattn.load_run(next(folder.glob("out/runs/*")))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("hf"))


def test_the_files_of_a_tied_llama_whose_heads_do_not_divide_its_width(run, tmp_path):
    for _ in range(2):  # the second replaces the first
        done = cli("export", run.folder.path, "--format", "hf", "--out", tmp_path)
        assert done.returncode == 0 and "from 18 to 20" in done.stderr, done.stderr
    config = json.loads((tmp_path / "config.json").read_text())
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    assert (config["num_key_value_heads"], config["tie_word_embeddings"]) == (2, True)
    assert tensors["model.embed_tokens.weight"].shape == (290, 20)
    assert "lm_head.weight" not in tensors
    with pytest.raises(UserError, match="in another format"):
        export(run, "jax", tmp_path, False, 0)


@pytest.mark.parametrize("form", ["hf", "jax"])
def test_an_exports_tokeniser_reads_a_special_tokens_name_as_training_does(run, tmp_path, form):
    export(run, form, tmp_path, False, 0)
    library = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert library.encode(PROMPTS[2]).ids == (run.tokens_of(PROMPTS[2]) - 1).tolist()
    assert library.token_to_id(subwords.END) == run.tokeniser.end
    assert form == "jax" or subwords.load(str(tmp_path)).key == run.tokeniser.key


def test_filler_ids_are_never_written(tmp_path):
    run = trained(tmp_path, {"data.vocabulary": 1000, "train.steps": 1})
    assert len(run.tokeniser.fillers) > 500
    written = "".join(run.generate(["a", "the", "it", "but"], tokens=12, temperature=50))
    assert len(written) > 30 and "unused" not in written
    export(run, "hf", tmp_path / "hf", False, 0)
    settings = json.loads((tmp_path / "hf/generation_config.json").read_text())
    assert settings["suppress_tokens"] == list(run.tokeniser.fillers)


def test_a_plain_llama_reads_the_export_and_gives_the_runs_logits(run, tmp_path):
    for_hf.export(run, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    tensors = safetensors.numpy.load_file(tmp_path / "model.safetensors")
    ids = np.random.default_rng(0).integers(config["vocab_size"], size=16)
    expected = run.model(ids[None] + 1)[0]
    np.testing.assert_allclose(plain_llama.logits(config, tensors, ids), expected, atol=1e-4)


@pytest.mark.parametrize(
    "changes", [{"block": "pre-ln"}, {"positions": "learned"}, {"ngrams": (2,)}, {"head_dim": 5}]
)
def test_what_the_format_cannot_hold_is_named(run, tmp_path, monkeypatch, changes):
    monkeypatch.setattr(run, "architecture", run.architecture.model_copy(update=changes))
    with pytest.raises(UserError, match=f"cannot hold model.{next(iter(changes))} = "):
        export(run, "hf", tmp_path, False, 0)


IN_TRANSFORMERS = """
import json, sys, torch, transformers
folder, prompts, texts = sys.argv[1], *map(json.loads, sys.argv[2:])
model = transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)
tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
found = {"kind": type(model).__name__, "logits": [], "written": [], "nats": 0.0}
for prompt in prompts:
    given = tokeniser(prompt, return_tensors="pt")
    found["logits"].append(model(**given).logits[0].tolist())
    whole = model.generate(**given, max_new_tokens=8, do_sample=False)
    written = whole[0, given.input_ids.shape[1] :]
    found["written"].append(tokeniser.decode(written, skip_special_tokens=True))
given = tokeniser(prompts, return_tensors="pt", padding=True)
together = model.generate(**given, max_new_tokens=8, do_sample=False)[:, given.input_ids.shape[1] :]
found["together"] = tokeniser.batch_decode(together, skip_special_tokens=True)
stream = [one for text in texts for one in (tokeniser.eos_token_id, *tokeniser.encode(text))]
for start in range(0, len(stream) - 1, 32):
    window = torch.tensor([stream[start : start + 33]])
    found["nats"] += model(window, labels=window).loss.item() * (window.shape[1] - 1)
print(json.dumps(found))
"""


@pytest.mark.slow
@pytest.mark.references
@pytest.mark.parametrize(
    "changes",
    [
        {"model.scale_embeddings": True},
        {"model.tie_embeddings": False, "model.loop.repeats": 2, "model.width": 16},
        {"data.task": "lm", "data.tokens": "byte", "model.parameterisation": "standard"},
        {"model.qk_norm": True, "model.zero_outputs": True, "train.optimiser": "muon"},
    ],
    ids=["tied", "untied-looped", "bytes", "qwen3"],
)
def test_transformers_gives_the_same_logits_text_and_bits_per_byte(tmp_path, changes):
    longer = {"data.length": 32, "train.steps": 150, "train.eval_every": 150}
    run = trained(tmp_path, changes | longer | {"train.checkpoint_every": 150})
    export(run, "hf", tmp_path / "hf", False, 0)
    scored = TEST if run.task.is_corpus else []
    line = [
        sys.executable,
        "-c",
        IN_TRANSFORMERS,
        tmp_path / "hf",
        *map(json.dumps, (PROMPTS, scored)),
    ]
    done = subprocess.run(line, capture_output=True, text=True, cwd=TINY.parents[1])
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["kind"] == ("Qwen3" if run.architecture.qk_norm else "Llama") + "ForCausalLM"
    for prompt, logits in zip(PROMPTS, found["logits"], strict=True):
        np.testing.assert_allclose(logits, run.model(run.tokens_of(prompt)[None])[0], atol=1e-4)
    assert found["written"] == found["together"] == run.generate(PROMPTS, tokens=8)
    assert any(found["written"])
    if scored:
        in_bits = found["nats"] / math.log(2) / len("".join(TEST).encode())
        assert in_bits == pytest.approx(run.result["test_bits_per_byte"], rel=1e-5)
