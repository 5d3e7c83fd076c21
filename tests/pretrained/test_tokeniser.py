"""A checkpoint whose parts disagree, or whose tokeniser does not suit the texts."""

import json

import numpy as np
import pytest
import safetensors.numpy

import wideattn
from tests.data.test_text import load, written
from tests.pretrained.checkpoints import VOCABULARY, as_roberta, hidden_states, saved
from wideattn.data.tokens import encoders
from wideattn.system.errors import UserError

TEXT = "Fine <url> café covid"


def edited(folder, change):
    parts = json.loads((folder / "tokenizer.json").read_text())
    change(parts)
    (folder / "tokenizer.json").write_text(json.dumps(parts))


@pytest.fixture
def customised(tmp_path):
    """With two added tokens, and a tokenizer_config.json that overrules its lower case."""

    def change(parts):
        for index, (name, special) in enumerate([("<url>", True), ("covid", False)]):
            own = {"id": len(VOCABULARY) + index, "content": name, "special": special}
            parts["added_tokens"].append(parts["added_tokens"][0] | own)
        parts["normalizer"] = {"type": "BertNormalizer", "clean_text": True, "lowercase": True}
        parts["normalizer"] |= {"handle_chinese_chars": True, "strip_accents": None}

    edited(saved(tmp_path), change)
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "strip_accents": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    return tmp_path


def test_added_tokens_keep_their_ids_and_the_tokenisers_settings_hold(customised):
    names = [*VOCABULARY, "<url>", "covid"]
    found = [names[one] for one in encoders.load(str(customised), 20).tokens(TEXT).tolist()]
    assert found == ["[UNK]", "<url>", "c", "##a", "##f", "##e", "covid"]


@pytest.mark.slow
@pytest.mark.references
def test_the_ids_are_those_of_transformers(customised):
    theirs = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(customised)
    for text in (TEXT, "covid19 a<url>b", "สวัสดี 你好 🙂 FILM"):
        expected = theirs(text, add_special_tokens=False)["input_ids"]
        assert encoders.load(str(customised), 20).tokens(text).tolist() == expected


def test_unknown_tokens_get_a_warning_with_their_share(tmp_path):
    rows = "".join(
        f"fine film {chr(97 + n // 10)} {n % 10} {'🙂😠'[n % 2]},{n % 2}\n" for n in range(99)
    )
    file = written(tmp_path, f"text,label\n{rows}")
    (warning,) = load(file, tokeniser=str(saved(tmp_path / "bert"))).warnings
    assert warning.startswith("20% of the validation set's tokens are unknown")
    assert "classify" in warning


def study_of(folder):
    return wideattn.load_study("finetune", {"model.pretrained": folder, "shapes": ["2x2"]})


def test_another_models_tokeniser_is_refused(tmp_path):
    def shorten(parts):
        parts["model"]["vocab"] = {name: index for index, name in enumerate(VOCABULARY[:60])}

    edited(saved(tmp_path), shorten)
    with pytest.raises(UserError, match="60 tokens, and its weights are for 84"):
        study_of(tmp_path)


def test_weights_that_hold_nan_are_refused(tmp_path):
    weights = safetensors.numpy.load_file(saved(tmp_path) / "model.safetensors")
    weights["encoder.layer.1.output.dense.bias"] = np.full(8, np.nan, np.float32)
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"NaN or infinity in encoder\.layer\.1"):
        study_of(tmp_path)


@pytest.mark.parametrize("unigram", [False, True])
def test_roberta_has_its_own_padding_positions_and_pairs(tmp_path, unigram):
    names = as_roberta(saved(tmp_path), unigram)
    study = study_of(tmp_path)
    assert study.data.length == 24 - 2 - 1
    tokeniser = encoders.of(study.data)
    (tokens,) = tokeniser.encode(["a</s>", "b"])
    expected = ["▁", *"a</s>", "</s>", "</s>", "▁", "b", "</s>"]
    assert [tokeniser.vocabulary()[token] for token in tokens] == expected
    assert tokeniser.vocabulary()[:2] == ["<pad>", "<s>"]
    ids = [names.index(name) for name in ["<s>", *expected]]
    theirs = hidden_states(tmp_path, ids, [0] * len(ids), [[0], [1]], first_position=2)
    ours = wideattn.build_model(study, "2x2").hidden_states(np.pad(tokens, (0, 3))[None])[-1]
    np.testing.assert_allclose(ours[0, : len(ids)], theirs, atol=2e-5)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_vocab_txt_stands_in_for_the_tokeniser(customised, newline):
    expected = encoders.load(str(customised), 20).tokens(TEXT).tolist()
    (customised / "tokenizer.json").unlink()
    (customised / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n", newline=newline)
    added = {"covid": len(VOCABULARY) + 1, "<url>": len(VOCABULARY)}
    (customised / "added_tokens.json").write_text(json.dumps(added))
    assert encoders.of(study_of(customised).data).tokens(TEXT).tolist() == expected
