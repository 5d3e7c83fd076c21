"""GGUF exports in llama.cpp itself, whose programs are in the folder WIDEATTN_TEST_LLAMA_CPP."""

import json
import os
from pathlib import Path

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

import wideattn
from experiments import against_llama_cpp as llama_cpp
from tests import corpora
from tests.language.checkpoints import mild, reshaping, saved
from wideattn.system.errors import UserError
from wideattn.trained.export import export

PROGRAMS = Path(os.getenv("WIDEATTN_TEST_LLAMA_CPP", ""))
needs_it = pytest.mark.skipif(not PROGRAMS.name, reason="WIDEATTN_TEST_LLAMA_CPP is not set")
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
WORDS += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEXTS = [*corpora.texts(), *[llama_cpp.AWKWARD] * 40]


def split_by(pattern, ignore_merges=False):
    library = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    steps = (
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(False, use_regex=False),
    )
    library.pre_tokenizer, library.decoder = (
        pre_tokenizers.Sequence(list(steps)),
        decoders.ByteLevel(),
    )
    letters = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    trainer = trainers.BpeTrainer(vocab_size=296, special_tokens=["<|endoftext|>"], **letters)
    library.train_from_iterator(TEXTS, trainer)
    return library.to_str()


def sentencepiece():
    library = Tokenizer(models.BPE(byte_fallback=True))
    library.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    library.decoder = decoders.Sequence(list(steps))
    first = ["<|endoftext|>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = trainers.BpeTrainer(vocab_size=296, special_tokens=first, limit_alphabet=20)
    library.train_from_iterator(TEXTS, trainer)
    parts = json.loads(library.to_str())
    return json.dumps(parts | {"added_tokens": parts["added_tokens"][:1]})


def reshaped(folder, definition=None, **changes):
    saved(folder / "source", layers=3, edit=mild, **changes)
    if definition:
        (folder / "source/tokenizer.json").write_text(definition)
    settings = reshaping(folder / "source", shapes=["2x6"]) | {"data.length": 32}
    return wideattn.train(wideattn.load_study("reshape", settings), "2x6", out=folder / "run")


def check(run, folder):
    model = Path(export(run, "gguf", folder / "export", False, 0)[0])
    assert llama_cpp.gives_the_same_ids(PROGRAMS, run, model)
    (folder / "text.txt").write_text(" ".join(corpora.texts(seed=1)))
    ours, theirs = llama_cpp.perplexities(PROGRAMS, run, model, folder / "text.txt")
    assert theirs == pytest.approx(ours, rel=0.005)


@pytest.mark.slow
@needs_it
@pytest.mark.parametrize(
    ("definition", "changes"),
    [
        (lambda: split_by(WORDS, ignore_merges=True), {"rope_scaling": LLAMA3}),
        (
            lambda: split_by(WORDS.replace("{1,3}", "")),
            {"model_type": "qwen2", "rope_scaling": YARN},
        ),
        (lambda: None, {"model_type": "qwen3", "rope_scaling": YARN, "adds_start": True}),
        (sentencepiece, {"model_type": "mistral", "tie_word_embeddings": True}),
    ],
    ids=["llama", "qwen2", "qwen3", "mistral"],
)
def test_a_wider_model_of_each_family_has_its_ids_and_perplexity(tmp_path, definition, changes):
    check(reshaped(tmp_path, definition(), **changes), tmp_path)


@pytest.mark.slow
@needs_it
@pytest.mark.parametrize("tokens", ["bpe", "byte"])
def test_a_model_from_scratch_has_its_ids_and_perplexity(tmp_path, tokens):
    file = corpora.saved(tmp_path / "a.jsonl", corpora.texts())
    changes = {"data.tokens": tokens, "model.qk_norm": tokens == "bpe", "data.length": 32}
    check(wideattn.train(corpora.study(file, changes), "2x4", out=tmp_path / "run"), tmp_path)


def test_a_tokeniser_that_llama_cpp_would_misread_is_refused(tmp_path):
    saved(tmp_path / "source")
    (tmp_path / "source/tokenizer.json").write_text(split_by(r"\s+|\S+"))
    study = wideattn.load_study("reshape", reshaping(tmp_path / "source"))
    with pytest.raises(UserError, match="would give a text other ids"):
        export(wideattn.train(study, "2x4", out=tmp_path / "run"), "gguf", None, False, 0)
