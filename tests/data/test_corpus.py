"""A corpus: its files, its splits, its shards and its windows."""

import gzip
import json
import math
import signal
import subprocess
import sys
from collections import Counter

import fsspec
import numpy as np
import pandas as pd
import pyarrow
import pytest
from etils import epath
from fsspec.implementations.memory import MemoryFileSystem
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from tests import corpora
from tests.corpora import lines, saved, texts
from tests.studies import cli
from tests.training.test_resume import SIGNALLED
from wideattn.baselines.ngrams import Trigrams
from wideattn.data import dataset
from wideattn.data.batches import training_batches
from wideattn.data.corpus import sharding, windows
from wideattn.data.tokens import subwords
from wideattn.system.errors import UserError

TEXTS = texts()


def load(path, changes=None):
    return dataset.load(corpora.study(path, changes).data)


def documents(data, name):
    """A split's documents, by the library alone, from the files of its shards."""
    library = Tokenizer.from_str(data.tokeniser.definition)
    shards = data.splits[name].shards
    ids = np.concatenate([np.fromfile(data.folder / "shards" / one.name, "<u2") for one in shards])
    each = np.split(ids, np.flatnonzero(ids == data.tokeniser.end))[1:]
    return [library.decode(one[1:].tolist()) for one in each]


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(sharding, "PART", 2000)


@pytest.fixture
def tokeniser(tmp_path):
    (file := tmp_path / "given.json").write_text(subwords.trained(TEXTS, 290))
    return str(file)


def test_every_format_and_layout_gives_the_same_corpus(tmp_path, tokeniser):
    content, table = lines(TEXTS).encode(), pd.DataFrame({"Text": TEXTS})
    (tmp_path / "a.jsonl").write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(content))
    (tmp_path / "a.jsonl.zst").write_bytes(pyarrow.compress(content, "zstd", asbytes=True))
    table.to_csv(tmp_path / "a.csv", index=False)
    for folder in ("shards", "texts/deep"):
        (tmp_path / folder).mkdir(parents=True)
    for number in range(2):
        table[100 * number : 100 * (number + 1)].to_parquet(tmp_path / f"shards/{number}.parquet")
    (tmp_path / "shards/README.md").write_text("Not a document.")
    for number, text in enumerate(TEXTS):
        (tmp_path / f"texts/deep/{number:03}.txt").write_text(text)
    paths = ["a.jsonl", "a.json.gz", "a.jsonl.zst", "a.csv", "shards", "shards/*.parquet"]
    paths += ["texts", "texts/**/*.txt"]
    found = [load(tmp_path / path, {"data.tokeniser": tokeniser}) for path in paths]
    assert len({data.fingerprint for data in found}) == 1
    assert sorted(one for name in found[0].splits for one in documents(found[0], name)) == sorted(
        TEXTS
    )


def test_copies_stay_together_and_the_tokeniser_sees_only_training_text(tmp_path):
    copies = [text.upper().replace(" ", "  ") for text in TEXTS]
    saved(tmp_path / "train.jsonl", TEXTS + copies)
    saved(tmp_path / "test.jsonl", ["zzzzqqqq " * 500])
    data = load(tmp_path)
    train, validation = (
        Counter(" ".join(one.lower().split()) for one in documents(data, name))
        for name in ("train", "validation")
    )
    assert 3 < len(validation) < 20 and not train.keys() & validation.keys()
    assert set(validation.values()) == {2}
    assert not any("zz" in name for name in data.tokeniser.names)


def test_a_long_text_is_held_out_in_passages_and_otherwise_stays_whole(tmp_path):
    book = "\n\n".join(texts(3000))
    (tmp_path / "book.raw").write_text(book)
    data = load(tmp_path / "book.raw")
    parts = {name: documents(data, name) for name in data.splits}
    assert sum(len(one) for own in parts.values() for one in own) == len(book)
    assert all(one in book for own in parts.values() for one in own)
    assert len(parts["train"]) <= 1 + len(parts["validation"]) + len(parts["test"])


def llm_c(file, ids, header=(20240520, 1), dtype="<u2"):
    start = np.array([*header, len(ids), *[0] * 253], "<i4")
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(start.tobytes() + np.array(ids, dtype).tobytes())
    return file


@pytest.mark.parametrize("form", [((20240520, 1), "<u2"), ((20240801, 7), "<u4")])
def test_shards_of_llm_c_hold_what_their_texts_would_give(tmp_path, tokeniser, form, monkeypatch):
    monkeypatch.setattr("wideattn.data.readers.token_shards._BLOCK", 100)
    library, named = Tokenizer.from_file(tokeniser), {"train": TEXTS, "val": texts(9, 1)}
    library.add_special_tokens(["<|begin_of_text|>"])
    library.save(tokeniser)
    between = 0 if form[1] == "<u2" else 290  # for Llama 3, llm.c has the start of text
    for name, own in (named | {"test": texts(9, 2)}).items():
        ids = [one for text in own for one in (between, *library.encode(text).ids)]
        llm_c(tmp_path / f"ids/web_{name}_000.bin", ids, *form)
        saved(tmp_path / f"texts/{name}.jsonl", own)
    of_ids, of_texts = (load(tmp_path / n, {"data.tokeniser": tokeniser}) for n in ("ids", "texts"))
    assert of_ids.fingerprint == of_texts.fingerprint
    assert of_ids.card()["bytes"] == of_texts.card()["bytes"]
    with pytest.raises(UserError, match="Name the tokeniser that made them"):
        load(tmp_path / "ids")


def test_broken_files_are_named(tmp_path, tokeniser):
    content = lines(TEXTS).encode()
    broken = {
        "cut.jsonl.gz": (gzip.compress(content)[:-40], "not a whole gzip file"),
        "cut.jsonl.zst": (pyarrow.compress(content, "zstd", asbytes=True)[:-40], "whole zstd"),
        "cut.parquet": (b"PAR1", "not a whole Parquet file"),
        "half.jsonl": (content + b'{"text": "\\ud83d"}', "line 201: text has half of a character"),
        "number.jsonl": (content + b'{"text": 3}', "line 201: text has a value that is no text"),
        "other.jsonl": (b'{"content": "a"}', 'Columns found: "content"'),
        "packed.tar": (b"a.txt" + bytes(507), "is not text"),
        "nanogpt.bin": (bytes(2048), "not a shard of llm.c"),
        "cut.bin": (llm_c(tmp_path / "a.bin", [1] * 99).read_bytes()[:-2], "header promises"),
        "large.bin": (llm_c(tmp_path / "a.bin", [290]).read_bytes(), "has the id 290"),
        "one.txt": (b"One document. " * 99, "too few distinct documents"),
    }
    for name, (data, message) in broken.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(UserError, match=f"{name}.*{message}"):
            load(tmp_path / name, {"data.tokeniser": tokeniser})


def test_work_is_kept_past_a_broken_line(tmp_path, tokeniser, small_parts, monkeypatch):
    file, given = tmp_path / "a.jsonl", {"data.tokeniser": tokeniser}
    file.write_text(lines(TEXTS[:180]) + '{"text": "cut\n' + lines(TEXTS[180:]))
    with pytest.raises(UserError, match=r"a\.jsonl, line 181.*data\.bad_rows=skip"):
        load(file, given)

    tokenised, original = [], subwords.Subwords.ids
    monkeypatch.setattr(
        subwords.Subwords, "ids", lambda self, own: tokenised.extend(own) or original(self, own)
    )
    skipped = load(file, given | {"data.bad_rows": "skip"})
    assert "line 181" in skipped.warnings[0]
    assert load(saved(file, TEXTS), given).fingerprint == skipped.fingerprint
    assert 20 <= len(tokenised) < 40
    load(saved(file, TEXTS[1:]), given)  # which leaves the shards of the earlier state alone
    assert len(skipped.train.batch()["tokens"]) == len(skipped.train)


def test_a_cut_first_line_can_be_skipped_and_rows_without_a_text_are_counted(tmp_path, tokeniser):
    (tmp_path / "a.jsonl").write_text('cut"}\n{"id": 1}\n{"text": null}\n' + lines(TEXTS))
    data = load(tmp_path / "a.jsonl", {"data.tokeniser": tokeniser, "data.bad_rows": "skip"})
    assert sum(data.card()["documents"].values()) == len(TEXTS)
    assert "line 1" in data.warnings[0] and "2 row(s) with no text" in data.warnings[1]


def test_a_bpe_learns_from_a_large_file_among_many_small_ones(tmp_path, monkeypatch):
    monkeypatch.setattr("wideattn.data.corpus.preparing._SAMPLE_AN_ID", 50)
    saved(tmp_path / "large.jsonl", TEXTS)
    for number in range(70):
        (tmp_path / f"{number}.txt").write_text(f"note {number}")
    read, original = [], subwords.trained
    monkeypatch.setattr(subwords, "trained", lambda own, n: original(read.extend(own) or read, n))
    load(tmp_path)
    assert len("".join(read)) == pytest.approx(50 * 290, rel=0.1)


@pytest.mark.slow
def test_prepare_resumes_after_a_kill(tmp_path, small_parts):
    file, out = saved(tmp_path / "a.jsonl", TEXTS), tmp_path / "out"
    script = "from wideattn.data.corpus import sharding; sharding.PART = 2000" + SIGNALLED
    when = "wideattn.data.corpus.sharding", "_written", 12, int(signal.SIGKILL)
    line = [sys.executable, "-c", script, *when, "prepare", *corpora.arguments(file), "--out", out]
    assert subprocess.run(list(map(str, line))).returncode == -signal.SIGKILL
    kept = {record: record.stat().st_mtime_ns for record in out.glob("shards/*.json")}
    with pytest.raises(UserError, match="is unfinished"):
        load(out)
    resumed = dataset.load_corpus(corpora.study(file).data, epath.Path(out))
    assert len(kept) > 2 and all(one.stat().st_mtime_ns == time for one, time in kept.items())
    assert resumed.fingerprint == load(file).fingerprint


def test_a_prepared_folder_stands_for_its_documents(tmp_path, tokeniser):
    file, out = saved(tmp_path / "a.jsonl", TEXTS), tmp_path / "out"
    done = cli("prepare", *corpora.arguments(file), "--out", out)
    assert done.returncode == 0 and f"data.path={out}" in done.stdout, done.stderr
    expected = load(file).fingerprint
    file.unlink()
    assert load(out).fingerprint == load(out, {"data.tokeniser": str(out)}).fingerprint == expected
    with pytest.raises(UserError, match=r"data\.vocabulary = 290, and the study has 280"):
        load(out, {"data.vocabulary": 280})
    with pytest.raises(UserError, match="another tokeniser"):
        load(out, {"data.tokeniser": tokeniser})
    other = corpora.study(saved(tmp_path / "b/b.jsonl", texts(seed=1))).data
    for taken in (out, tmp_path):
        with pytest.raises(UserError, match="holds another corpus, or other files"):
            dataset.load_corpus(other, epath.Path(taken))
    next(out.glob("shards/*.test")).unlink()
    with pytest.raises(UserError, match="lacks the shard"):
        load(out)


def test_another_process_prepares_where_the_allocator_is_tuned(tmp_path, monkeypatch, capsys):
    documents = [*TEXTS, ""]
    here = load(saved(tmp_path / "a.jsonl", documents))
    capsys.readouterr()
    monkeypatch.setattr("wideattn.system.allocator.has_one_arena", True)
    monkeypatch.setattr(subwords.Subwords, "ids", None)  # which only this process would call
    assert load(saved(tmp_path / "b.jsonl", documents)).fingerprint == here.fingerprint
    assert capsys.readouterr().err.count("1 row(s) with no text") == 1


class Bucket(MemoryFileSystem):
    protocol, store, pseudo_dirs = "gs", {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("gs://").rstrip("/")

    def info(self, path, **options):
        return super().info(path, **options) | {"mtime": 0}


def test_from_a_bucket_to_a_bucket_and_only_needed_shards_are_fetched(
    tmp_path, small_parts, empty_cache, monkeypatch
):
    bucket = Bucket()
    bucket.pipe_file("b/raw/a.jsonl", lines(TEXTS).encode())
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)
    monkeypatch.setattr("etils.epath.backend._FileSystemSpecBackend.fs", lambda *_: bucket)
    monkeypatch.setattr(fsspec, "url_to_fs", lambda path: (bucket, path.removeprefix("gs://")))
    monkeypatch.setattr(windows, "_SHUFFLED_TOGETHER", 2)
    dataset.load_corpus(corpora.study("gs://b/raw/*.jsonl").data, epath.Path("gs://b/tokens"))
    there, here = load("gs://b/tokens"), load(saved(tmp_path / "a.jsonl", TEXTS))
    assert there.fingerprint == here.fingerprint == load("gs://b/raw").fingerprint
    train = corpora.study("gs://b/tokens").train
    one, other = (next(training_batches(data.train, train, 0, range(1))) for data in (there, here))
    np.testing.assert_equal(one, other)
    assert len(list(empty_cache.glob("fetched/*"))) == 2 < len(there.train.shards)


def test_a_damaged_shard_is_named_and_made_again(tmp_path):
    data = load(saved(tmp_path / "a.jsonl", texts(seed=5)))
    shard = data.folder / "shards" / data.train.shards[0].name
    content = shard.read_bytes()
    shard.write_bytes(content[::-1])
    with pytest.raises(UserError, match=f"{shard.name} is damaged"):
        data.train.batch([0])
    shard.unlink()
    load(tmp_path / "a.jsonl")
    assert shard.read_bytes() == content


@pytest.mark.parametrize("cap", [None, 77])
def test_an_epoch_has_every_window_once_from_any_step_on_any_host(
    tmp_path, small_parts, monkeypatch, cap
):
    monkeypatch.setattr(windows, "_SHUFFLED_TOGETHER", 3)
    study = corpora.study(saved(tmp_path / "a.jsonl", TEXTS), {"data.train_examples": cap})
    split = dataset.load(study.data).train
    every, count = split.batch(), len(split)
    assert len(split.shards) > 9 and count == (cap or count) == len(set(split.examples))
    np.testing.assert_array_equal(every["tokens"][:, 1:] - 1, every["targets"][:, :-1])

    def tokens(seed, steps, rows=slice(None)):
        batches = training_batches(split, study.train, seed, steps, rows)
        return np.stack([batch["tokens"] for batch in batches])

    steps = math.ceil(2 * count / 8)
    whole = tokens(0, range(steps))
    first, second = (whole.reshape(-1, 16)[at : at + count].tolist() for at in (0, count))
    assert sorted(first) == sorted(second) == sorted(every["tokens"].tolist())
    assert first != second and whole.tolist() != tokens(1, range(steps)).tolist()
    np.testing.assert_array_equal(tokens(0, range(7, steps), np.arange(4, 8)), whole[7:, 4:])


def sentencepiece_like(file):
    library = Tokenizer(models.BPE())
    library.pre_tokenizer, library.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=60, special_tokens=["<unk>", "</s>"])
    library.train_from_iterator(TEXTS, trainer)
    library.save(str(file))
    return {"data.tokeniser": str(file)}


def test_the_scored_bytes_are_the_texts_under_any_tokeniser(tmp_path, small_parts):
    test = texts(40, seed=3)
    saved(tmp_path / "data/train.jsonl", TEXTS)
    saved(tmp_path / "data/test.jsonl", test)
    as_bytes = {"data.tokens": "byte", "data.vocabulary": 20_000}
    for changes in ({}, as_bytes, sentencepiece_like(tmp_path / "pieces.json")):
        data = load(tmp_path / "data", changes)
        assert data.test.scored_bytes().sum() == pytest.approx(len("".join(test).encode()))
        assert (data.test.targets() >= 0).sum() == data.card()["tokens"]["test"] - len(
            data.test.shards
        )
        assert not data.warnings


def test_ids_past_16_bits(tmp_path, tokeniser):
    parts = json.loads(epath.Path(tokeniser).read_text())
    vocabulary = parts["model"]["vocab"]
    vocabulary |= {name: 70_000 + number for name, number in vocabulary.items() if number}
    epath.Path(tokeniser).write_text(json.dumps(parts))
    data = load(saved(tmp_path / "a.jsonl", TEXTS), {"data.tokeniser": tokeniser})
    assert data.signature[:2] == (70_291, 70_290)
    assert data.tokeniser.text_of(data.test.tokens([0])[0, 1:6]) in "".join(TEXTS)
    assert data.test.tokens().max() > 70_000


def test_token_trigrams_by_counting(tmp_path):
    data = load(saved(tmp_path / "a.jsonl", TEXTS))

    def grams(batch):
        for tokens, targets in zip(batch["tokens"].tolist(), batch["targets"], strict=True):
            for at, target in enumerate(targets[targets >= 0]):
                before = [0, *tokens][at : at + 2]
                yield [(), tuple(before[1:]), tuple(before)], target

    counts = {}
    for contexts, target in grams(data.train.batch()):
        for context in contexts:
            counts.setdefault(context, Counter())[target] += 1
    bits = 0
    for contexts, target in grams(data.test.batch()):
        chance = 1 / 290
        for seen in filter(None, map(counts.get, contexts)):
            chance = (seen[target] + len(seen) * chance) / (seen.total() + len(seen))
        bits -= math.log2(chance)
    baseline = Trigrams(data, "bits_per_byte", None)
    baseline.fit()
    assert baseline.score(data.test).mean() == pytest.approx(bits / data.card()["bytes"]["test"])
