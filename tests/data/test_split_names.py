"""Names give the same splits to tables and to corpora."""

import json
from pathlib import Path

import pytest

from wideattn.config.data import DataConfig
from wideattn.data.corpus.files import files_of
from wideattn.data.readers import layouts
from wideattn.system.errors import UserError

STORIES = [f"story-{n:02}.txt" for n in range(30)]


def saved(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"text": name, "label": "a"}) + "\n")
    return folder


def of_corpus(folder, pattern=""):
    files, _ = files_of(str(folder / pattern))
    return {Path(file.path).relative_to(folder).as_posix(): file.split for file in files}


def of_tables(folder):
    rows = layouts.split_records(str(folder), DataConfig())
    return {record.values["text"]: split for split, record in rows}


@pytest.mark.parametrize(
    "names",
    [
        ("train.jsonl", "val.jsonl", "test.jsonl"),
        ("training_set.jsonl", "validation_set.jsonl", "test_set.jsonl"),
        ("TrainData.jsonl", "devset.jsonl", "Held-Out.jsonl"),
        ("web_train_001.jsonl", "web_val_000.jsonl", "web_test_000.jsonl"),
        ("wiki.train.jsonl", "wiki.valid.jsonl", "wiki.test.jsonl"),
        ("train.en.jsonl", "dev.en.jsonl", "test.de.jsonl"),
        ("training/test-drive.jsonl", "eval/a.jsonl", "testing/a.jsonl"),
        ("data/train-00000-of-00001-ab1.jsonl", "data/dev.jsonl", "data/test-00000-of-00001.jsonl"),
    ],
    ids=lambda names: names[0],
)
def test_three_names_give_three_splits(tmp_path, names):
    folder = saved(tmp_path / "test", names)  # the name of the folder itself says nothing
    expected = dict(zip(names, ("train", "validation", "test"), strict=True))
    assert of_tables(folder) == of_corpus(folder) == of_corpus(folder, "**/*.jsonl") == expected


@pytest.mark.parametrize("read", [of_tables, of_corpus])
@pytest.mark.parametrize(
    "names",
    [
        ("train.jsonl", "reviews_test.jsonl"),
        ("books_train.jsonl", "news_test.jsonl"),
        ("reviews.jsonl", "reviews_val.jsonl"),
    ],
    ids=str,
)
def test_a_table_that_may_be_held_out_is_refused(tmp_path, read, names):
    with pytest.raises(UserError, match=f"held out: {names[1]}. Name the splits train, valid"):
        read(saved(tmp_path, names))


def test_a_word_in_a_title_among_many_makes_no_split(tmp_path):
    folder = saved(tmp_path, [*STORIES, "driving-test.txt", "the-night-train.txt"])
    assert set(of_corpus(folder).values()) == {"train"}


@pytest.mark.parametrize(
    "names",
    [
        ["test.txt", *STORIES],
        ["story-test.txt", *STORIES],
        ["guide/dev/notes.md", *STORIES],
        ["book_test.txt", "other.txt"],
        ["test_hard.jsonl", "a.jsonl", "test.jsonl"],
        ["testing/a.md", "guide/a.md"],
        ["test_stories/a.txt", *(f"a/{name}" for name in STORIES)],
    ],
    ids=lambda names: names[0],
)
def test_a_document_that_may_be_a_split_is_refused_until_it_is_in_train(tmp_path, names):
    folder = saved(tmp_path / "train", names)
    with pytest.raises(UserError, match=f"held out: {names[0]}"):
        of_corpus(folder)
    assert set(of_corpus(tmp_path).values()) == {"train"}


@pytest.mark.parametrize(
    "names",
    [
        ["test/a.txt", *STORIES],
        ["test.txt", "book.txt"],
        ["test.jsonl", *STORIES],
        ["test.txt", *(f"books/{name}" for name in STORIES)],
        ["training_data/test.jsonl", "training_data/train.jsonl"],
        ["train/test.jsonl", "train/train.jsonl"],
        ["training/test.jsonl", "training/a.jsonl"],
    ],
)
def test_files_beside_a_named_test_split_are_for_training(tmp_path, names):
    expected = dict.fromkeys(names, "train") | {names[0]: "test"}
    assert of_corpus(saved(tmp_path, names)) == expected


def test_a_competitions_other_tables_are_left_out(tmp_path):
    saved(
        tmp_path,
        [
            "train.jsonl",
            "test.jsonl",
            "test_labels.jsonl",
            "train.py",
            "eval_results.jsonl",
            "X_train.jsonl",
            "X_test.jsonl",
        ],
    )
    assert of_tables(tmp_path) == {"train.jsonl": "train", "test.jsonl": "test"}


@pytest.mark.parametrize("name", ["wiki_test.txt", "test_stories/a.txt"])
def test_beside_files_that_are_named_train_no_such_word_is_a_title(tmp_path, name):
    with pytest.raises(UserError, match=f"held out: {name}"):
        of_corpus(saved(tmp_path, [name, *(f"train/{story}" for story in STORIES)]))
