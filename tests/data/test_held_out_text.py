"""A corpus's held-out text is not trained on, and its tokens mean what its tokeniser says."""

import json
import random
import textwrap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, normalizers

from tests.corpora import saved, texts
from tests.data.test_corpus import TEXTS, documents, llm_c, load, sentencepiece_like
from wideattn.data.corpus import overlap
from wideattn.data.tokens import subwords
from wideattn.data.tokens.subwords import END
from wideattn.system.errors import UserError


def paragraphs(count, seed):
    rng = random.Random(seed)
    return [" ".join(f"w{rng.randrange(10**6)}é" for _ in range(40)) for _ in range(count)]


def words(*texts):
    return [word for text in texts for word in text.split()]


def test_documents_that_the_held_out_files_have_leave_train(tmp_path):
    test = [text.upper() for text in TEXTS[:100]] + texts(100, 2)
    saved(tmp_path / "train.jsonl", TEXTS)
    saved(tmp_path / "val.jsonl", TEXTS[100:110])
    saved(tmp_path / "test.jsonl", test)
    data = load(tmp_path)
    assert (documents(data, "train"), documents(data, "test")) == (TEXTS[110:], test)
    assert data.card()["notes"] == [
        "left out of training, since the held-out files have them: 110 document(s)"
    ]


@pytest.mark.parametrize(
    "written",
    ["\n\n".join, " ".join, lambda own: textwrap.fill(" ".join(own), 60)],
    ids=["paragraphs", "one line", "wrapped"],
)
def test_a_passage_that_two_text_files_share_leaves_train_and_nothing_else_does(tmp_path, written):
    own, shared, others = paragraphs(150, 0), paragraphs(30, 1), paragraphs(30, 2)
    train = [*own[:33], *shared[:20], *own[33:]]
    for number, paragraph in enumerate(shared[20:]):
        train.insert(60 + 9 * number, paragraph)
    (tmp_path / "train.txt").write_text(written(train))
    (tmp_path / "val.txt").write_text("\n\n".join(paragraphs(5, 3)))
    (tmp_path / "test.txt").write_text(test := "\n\n".join(others[:9] + shared + others[9:]))
    data = load(tmp_path)
    assert documents(data, "test") == [test]
    kept = set(words(*documents(data, "train")))
    assert not kept & set(words(*shared)) - set(words(*own))
    assert len(set(words(*own)) - kept) <= 2 * 11  # a cut may take a part of the word beside it


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 700), st.integers(130, 400), st.sampled_from([0, 2**28]))
def test_a_shared_passage_is_found_wherever_it_stands(start, length, size):
    rng = random.Random(start)
    held_out, left, right = ("".join(rng.choices("abcdef", k=n)) for n in (1100, 200, 200))
    text = f"{left}!{held_out[start : start + length]}?{right}"
    before, after = overlap.Passages([held_out], size).without(text, "", "")
    assert f"{left}!".startswith(before) and f"?{right}".endswith(after)
    assert len(before + after) >= 402 - (32 if size else 0)


def test_a_held_out_file_of_less_than_a_window_is_refused(tmp_path):
    saved(tmp_path / "train.jsonl", TEXTS)
    (tmp_path / "test.txt").write_text("a film")
    with pytest.raises(UserError, match=r"for a test split: its \d tokens"):
        load(tmp_path)


@pytest.mark.parametrize("between", [f"\n{END}\n", END, f"\r\n{END}\r\n\r\n"])
def test_a_marker_separates_the_documents_of_a_text_file(tmp_path, between):
    own = texts(2500)
    (tmp_path / "a.txt").write_bytes((between.join(own) + between).encode())
    data = load(tmp_path / "a.txt")
    assert sorted(one for name in data.splits for one in documents(data, name)) == sorted(own)


def test_shards_of_another_tokeniser_are_refused(tmp_path):
    for name, corpus in (("own", TEXTS), ("other", [text[::-1] for text in TEXTS])):
        (tmp_path / f"{name}.json").write_text(subwords.trained(corpus, 290))
    library = Tokenizer.from_file(str(tmp_path / "own.json"))
    file = llm_c(tmp_path / "a.bin", [one for t in TEXTS for one in (0, *library.encode(t).ids)])
    data = load(file, {"data.tokeniser": str(tmp_path / "own.json")})
    assert sum(data.card()["documents"].values()) == len(TEXTS)
    with pytest.raises(UserError, match=r"a\.bin was made by another tokeniser"):
        load(file, {"data.tokeniser": str(tmp_path / "other.json")})


@pytest.mark.parametrize(
    ("normaliser", "late", "is_refused"),
    [
        (normalizers.Lowercase(), "a " * 2000 + "Film", True),
        (normalizers.NFKC(), "x²", True),
        (normalizers.NFC(), "cafe\u0301", False),
    ],
    ids=["case", "NFKC", "NFC"],
)
def test_a_tokeniser_that_loses_text_anywhere_is_refused(tmp_path, normaliser, late, is_refused):
    library = Tokenizer.from_str(subwords.trained(TEXTS, 290))
    library.normalizer = normaliser
    library.save(str(tmp_path / "given.json"))
    file, named = saved(tmp_path / "a.jsonl", [*TEXTS, late]), str(tmp_path / "given.json")
    if is_refused:
        with pytest.raises(UserError, match=r"loses text.*a\.jsonl, .* comes back as"):
            load(file, {"data.tokeniser": named})
    else:
        assert not load(file, {"data.tokeniser": named}).warnings


@pytest.mark.parametrize("named", ["<|im_end|>", {"content": "<|im_end|>"}])
def test_the_end_token_is_the_one_that_the_tokenisers_settings_name(tmp_path, named):
    library = Tokenizer.from_str(subwords.trained(TEXTS, 290))
    library.add_special_tokens(["<|im_end|>"])
    library.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": named}))
    data = load(saved(tmp_path / "data/a.jsonl", TEXTS), {"data.tokeniser": str(tmp_path)})
    ids = np.fromfile(data.folder / "shards" / data.train.shards[0].name, "<u2")
    assert (ids == 290).sum() == data.card()["documents"]["train"] and 0 not in ids
    assert subwords.load(str(data.folder)).end == 290


def test_a_continuation_keeps_its_first_space(tmp_path):
    tokeniser = subwords.load(sentencepiece_like(tmp_path / "pieces.json")["data.tokeniser"])
    prompt, whole = tokeniser.tokens("the film"), tokeniser.tokens("the film was good")
    assert tokeniser.text_of(whole[len(prompt) :], after=prompt) == " was good"
