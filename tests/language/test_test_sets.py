"""Reading test sets, and finding their items in a corpus."""

import gzip

import numpy as np
import pandas as pd
import pytest

from tests.language.checkpoints import CHOICES, pairs, written
from wideattn.config.data import DataConfig
from wideattn.data.corpus.overlap import occurring
from wideattn.language import test_sets
from wideattn.language.test_sets import Item
from wideattn.store import storage
from wideattn.store.scored import Scored
from wideattn.system.errors import UserError


def read(*paths, **settings):
    return test_sets.read(list(map(str, paths)), DataConfig(**settings))


def test_every_format_gives_the_same_set(tmp_path):
    clean, table = written(tmp_path / "a/quiz.jsonl", CHOICES), pd.DataFrame(CHOICES)
    table.to_parquet(tmp_path / "quiz.parquet")
    table.rename(columns=str.title).to_csv(tmp_path / "quiz.csv", encoding="utf-8-sig")
    (tmp_path / "quiz.jsonl.gz").write_bytes(gzip.compress(clean.read_bytes()))
    (expected,) = read(clean)
    assert expected.items[1] == Item("it ends\n", ["well", "not well"], 0)
    assert expected.test.chance == [1 / 3, 1 / 2, 1 / 2]
    for name in ("quiz.parquet", "quiz.csv", "quiz.jsonl.gz"):
        assert read(tmp_path / name)[0].test.key == expected.test.key


@pytest.mark.parametrize(
    ("row", "item"),
    [
        ({"ctx": "a", "endings": ["b", "c"], "label": "1"}, Item("a", ["b", "c"], 1)),
        (
            {
                "question": "Q?",
                "choices": {"text": ["b", "c"], "label": ["A", "B"]},
                "answerKey": "B",
            },
            Item("Question: Q?\nAnswer:", ["b", "c"], 1),
        ),
        (
            {"goal": "G", "sol1": "b", "sol2": "c", "label": 0},
            Item("Question: G\nAnswer:", ["b", "c"], 0),
        ),
        ({"sentence_good": "b", "sentence_bad": "c", "UID": "x"}, Item("", ["b", "c"], 0)),
        ({"context": "a b", "continuation": "c"}, Item("a b", ["c"], 0)),
        ({"text": "a b c\n"}, Item("a b", ["c"], 0)),
    ],
)
def test_each_published_layout(tmp_path, row, item):
    assert read(written(tmp_path / "a.jsonl", [row]))[0].items == [item]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"gold": 3}, "gold is '3', and must be the right one's number, from 0 to 2"),
        ({"gold": -1}, "gold is '-1'"),
        ({"gold": None}, "gold is 'None'"),
        ({"choices": ["one"]}, "choices is not a list"),
        ({"choices": "['a' 'b' 'c']"}, "choices is not a list"),
        ({"choices": ["a", " ", "c"]}, "one of choices is empty"),
        ({"query": None}, "query is missing"),
        ({"query": "\ud83d"}, "query has half of a character"),
    ],
)
def test_a_broken_item_is_named_by_its_line_and_can_be_skipped(tmp_path, changes, fault):
    file = written(tmp_path / "a.jsonl", [CHOICES[1], CHOICES[0] | changes, CHOICES[2]])
    with pytest.raises(UserError, match=f"a.jsonl, line 2: {fault}"):
        read(file)
    assert read(file, bad_rows="skip")[0].test.items == [0, 2]


def test_what_is_no_test_set_is_refused(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        read(tmp_path / "none")
    with pytest.raises(UserError, match="has no file"):
        read(tmp_path)
    with pytest.raises(UserError, match="has no item"):
        read(written(tmp_path / "a.jsonl", []))
    with pytest.raises(UserError, match=r"line 1 is no item.*give --file"):
        read(written(tmp_path / "a.jsonl", [{"text": "a good film", "label": 1}]))


def test_tests_keep_their_families_and_get_distinct_names_over_several_commands(tmp_path):
    for seed, name in enumerate(("grammar/a", "grammar/b", "mixed/a", "mixed/grammar")):
        written(tmp_path / f"{name}.jsonl", pairs(2, seed))
    written(tmp_path / "mixed/quiz.jsonl", CHOICES)
    (tmp_path / "grammar/LICENSE.txt").write_text("Free.")
    scored = Scored(storage.path_of(tmp_path / "out"))
    for path in ("grammar", "mixed", "grammar/b.jsonl"):
        for one in read(tmp_path / path):
            scored.add(one.test)
    found = {test.name: test.family for test in scored.tests()}
    alone = dict.fromkeys(("mixed/a.jsonl", "grammar.jsonl", "quiz"))
    assert found == {"grammar/a.jsonl": "grammar", "b": "grammar"} | alone


def test_a_passage_is_found_wherever_a_plain_search_finds_it():
    rng = np.random.default_rng(0)
    text = "".join(rng.choice(list("aB é\n"), 3000))
    starts, lengths = rng.integers(2800, size=200), rng.integers(1, 90, 200)
    passages = [
        text[s : s + n] + rng.choice(["", "a"]) for s, n in zip(starts, lengths, strict=True)
    ]

    def plain(one):
        return "".join(one.lower().split())

    expected = [bool(plain(one)) and plain(one) in plain(text) for one in passages]
    parts = (text[start : start + 170] for start in range(0, 3000, 170))
    assert occurring([one.swapcase().replace("É", "é") for one in passages], parts) == expected
    assert 20 < sum(expected) < 180
