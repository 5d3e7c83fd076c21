"""Files that were once read as something that they are not."""

import itertools
import json

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from tests.data.files import table
from tests.data.test_text import EXPECTED, content, load, written
from wideattn import load_study
from wideattn.config.data import DataConfig
from wideattn.data import dataset
from wideattn.results.coverage import gaps
from wideattn.store import storage
from wideattn.system.errors import UserError


def saved(folder, labels, texts=None, name="data.csv"):
    texts = texts or [f"text {n}" for n in range(len(labels))]
    return written(folder, pd.DataFrame({"text": texts, "label": labels}).to_csv(index=False), name)


@pytest.fixture
def with_copies(tmp_path):
    forms = ("a text {}", "A  Text {}", "a\ntext{}", "A TEXT {}")
    texts = [form.format(n) for n in range(100) for form in forms]
    return saved(tmp_path, [n // 4 % 2 for n in range(400)], texts)


def test_copies_in_other_spacing_or_case_stay_in_one_split(with_copies):
    splits = load(with_copies).splits.values()
    numbers = [set(split.examples // 4) for split in splits]
    assert list(map(len, numbers)) == [80, 10, 10]


@pytest.mark.parametrize(
    "changes", [{"lowercase": True}, {"length": 3}, {"tokens": "word"}], ids=str
)
def test_the_split_does_not_depend_on_how_a_model_reads(with_copies, changes):
    plain, other = load(with_copies), load(with_copies, **changes)
    assert list(other.test.examples) == list(plain.test.examples)
    assert other.scored == plain.scored != load(with_copies, seed=1).scored


def test_a_given_test_set_stays_whole_and_its_copies_leave_train_and_validation(tmp_path):
    saved(tmp_path, [0, 1] * 30, name="train.csv")
    saved(tmp_path, [0, 1] * 10, [f"Text  {n}" for n in range(50, 70)], "test.csv")
    data = load(tmp_path)
    assert len(data.test) == 20
    kept = {text for text, _ in content(data, ["train", "validation"])}
    assert kept == {f"text {n}" for n in range(50)}
    assert "left out of training: 10 row(s)" in data.card()["notes"][0]


@pytest.mark.parametrize(("rows", "message"), [(0, "no row to score"), (1, "has one example")])
def test_a_given_test_set_that_is_too_small_is_refused(tmp_path, rows, message):
    saved(tmp_path, [0, 1] * 30, name="train.csv")
    saved(tmp_path, [0] * rows, ["another"] * rows, "test.csv")
    with pytest.raises(UserError, match=message):
        load(tmp_path)


CLASSES = ["positive", "not sure"] * 50


def test_a_label_in_another_spelling_gives_the_clean_file(tmp_path):
    slipped = ["Positive", "not_sure", "POSITIVE!", "Notsure", *CLASSES[4:]]
    data = load(saved(tmp_path, slipped))
    assert data.fingerprint == load(saved(tmp_path, CLASSES, name="clean.csv")).fingerprint
    assert '"Positive" as "positive" in 1 row(s)' in data.card()["notes"][0]
    assert len(load(tmp_path / "data.csv", labels_as_text=True).labels) == 6


@pytest.mark.parametrize("slip", ["N/A", "nan", "?", "postive"])
def test_a_slip_is_refused_by_its_rows_and_each_way_out_works(tmp_path, slip):
    file = saved(tmp_path, [*CLASSES, slip, slip, slip])
    with pytest.raises(UserError, match=r"line 102, line 103, line 104.*unlabelled.*bad_rows=skip"):
        load(file)
    for way_out in ({"bad_rows": "skip"}, {"unlabelled": [slip]}):
        assert load(file, **way_out).labels == ["not sure", "positive"]
    assert slip in load(file, labels_as_text=True).labels
    (note,) = load(file, bad_rows="skip").card()["notes"]
    assert "data.csv has the label" in note and str(tmp_path) not in note


@pytest.mark.parametrize(
    "labels", [["none", "abuse"], ["A", "A-", "B"], ["-1", "1"], ["C", "C++", "C#"]], ids=str
)
def test_classes_that_only_look_like_slips_are_kept(tmp_path, labels):
    assert sorted(load(saved(tmp_path, labels * 30)).labels) == sorted(labels)


@pytest.mark.parametrize(
    "labels", [["+"] * 80 + ["-"] * 5, ["relevant", "spam"] * 80 + ["irrelevant"] * 3], ids=range(2)
)
def test_a_rare_class_that_only_looks_like_a_slip_is_kept(tmp_path, labels):
    assert set(load(saved(tmp_path, labels)).labels) == set(labels)


def test_in_a_larger_table_more_rows_are_a_slip(tmp_path):
    with pytest.raises(UserError, match='"postive", which seems to be a slip for "positive"'):
        load(saved(tmp_path, CLASSES * 4 + ["postive"] * 5))


def test_a_letter_that_is_common_in_both_cases_is_ambiguous(tmp_path):
    with pytest.raises(UserError, match=r'"Y", from line 2 on, and "y".*labels_as_text'):
        load(saved(tmp_path, ["Y", "y", "n"] * 20))


def test_a_row_for_each_of_a_texts_labels_is_refused_or_read_as_the_sets_in_cells(tmp_path):
    rows = [(f"text {n}", one) for n, cell in enumerate(SETS) for one in cell.split(",")]
    texts, labels = map(list, zip(*rows, strict=True))
    file = saved(tmp_path, labels, texts)
    with pytest.raises(UserError, match=r"40 text.*line 4 and line 5.*data.label_separator"):
        load(file)
    in_cells = load(saved(tmp_path, SETS, name="cells.csv"), label_separator=",")
    assert content(load(file, label_separator=",")) == content(in_cells)


def test_a_few_texts_with_two_labels_are_noise_and_are_reported(tmp_path):
    data = load(saved(tmp_path, CLASSES, [f"text {n % 99}" for n in range(100)]))
    assert "1 text(s) have rows with different labels, as at line 2" in data.card()["notes"][0]


SCORES = [round(n / 10, 1) for n in range(40)] * 5
SETS = ["a", "b", "a,b", "b, a"] * 20


@pytest.mark.parametrize(
    ("labels", "message", "way_out", "classes"),
    [
        (SCORES, "are scores.*data.labels_as_text=true", {"labels_as_text": True}, 40),
        (SETS, "several labels.*data.label_separator=,", {"label_separator": ","}, 3),
        (["['a']", "['b']", "['a', 'b']"] * 20, "several labels", {"label_separator": ","}, 3),
        ([n / 7 for n in range(1500)], "are scores", None, None),
    ],
    ids=["scores", "sets", "lists", "past the limit"],
)
def test_labels_that_are_no_classes_get_one_message(
    tmp_path, capsys, labels, message, way_out, classes
):
    file = saved(tmp_path, labels)
    with pytest.raises(UserError, match=message):
        load(file)
    assert "warning" not in capsys.readouterr().err
    if way_out:
        assert len(load(file, **way_out).labels) == classes


@pytest.mark.parametrize(
    "labels", [[0, 0.5, 1], ["Food, drink", "Arts, crafts", "Food"], list(range(77))], ids=range(3)
)
def test_classes_that_only_look_like_scores_or_sets_are_read(tmp_path, labels):
    assert len(load(saved(tmp_path, labels * 20)).labels) == len(labels)


def test_a_whole_number_is_one_class_however_it_is_written(tmp_path):
    saved(tmp_path, ["1.0", "0.0", "1", "0"] * 10, name="train.csv")
    saved(tmp_path, [1, 0], ["one", "none"], "test.csv")
    assert load(tmp_path).labels == ["0", "1"]


def test_rare_classes_get_one_warning_and_those_that_the_test_lacks_are_named(tmp_path):
    data = load(saved(tmp_path, ["a", "b"] * 50 + ["once", "twice", "twice"]))
    assert len(data.warnings) == 1
    assert list(gaps(data.card())) == [
        'the test score leaves out "once", "twice": the test set has no example of them'
    ]


@pytest.mark.parametrize("quoting", [0, 1], ids=["where needed", "everywhere"])
def test_single_quotation_marks_are_read_once_they_are_named(tmp_path, quoting):
    file = written(tmp_path, table().to_csv(index=False, quotechar="'", quoting=quoting))
    with pytest.raises(UserError, match=r"data\.quote="):
        load(file)
    assert content(load(file, quote="'")) == EXPECTED


def test_fasttexts_format_is_read(tmp_path):
    rows = sorted((f'say, "{n}"', "ab"[n % 2]) for n in range(60))
    lines = "".join(f"__label__{label} {text}\r\n\r\n" for text, label in rows)
    assert content(load(written(tmp_path, lines, "data.txt"))) == rows
    with pytest.raises(UserError, match="several labels"):
        load(written(tmp_path, lines + "__label__a __label__b both\n", "data.txt"))


@pytest.mark.parametrize("columns", [["year"], ["label", "year"]], ids=str)
def test_a_partitioned_table_is_one_table(tmp_path, columns):
    table().assign(year=[2023, 2024] * 30).to_parquet(tmp_path / "t", partition_cols=columns)
    assert content(load(tmp_path / "t")) == EXPECTED


@pytest.mark.parametrize("name", ["train.jsonl", "reviews.jsonl", "train.txt"])
def test_a_folder_a_configuration_is_not_a_folder_a_class(tmp_path, name):
    for language in ("de", "en"):
        (tmp_path / language).mkdir()
        table().to_json(tmp_path / language / name, orient="records", lines=True)
    with pytest.raises(UserError, match=r"de, en in .* are not classes"):
        load(tmp_path)


def test_every_data_file_that_is_not_read_is_named(tmp_path):
    others = ["data/part-00000-of-00001.parquet", "more.xlsx", "raw/a.csv"]
    for name in ("train.csv", "README.txt", "load.py", *others):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        table().to_csv(tmp_path / name, index=False)
    (warning,) = [one for one in load(tmp_path).warnings if "left out" in one]
    assert f": {', '.join(others)}. " in warning


def test_a_language_model_reads_the_texts_of_a_table_and_not_its_braces(tmp_path):
    texts = [f"Line {n}.\nMore." for n in range(40)]
    lines = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in texts)
    files = written(tmp_path, lines, "a.jsonl"), written(tmp_path, "\n\n".join(texts), "a.txt")
    files += (written(tmp_path, "\n<|endoftext|>\n".join(texts), "b.txt"),)
    found = {dataset.load(DataConfig(task="lm", path=str(f), length=8)).fingerprint for f in files}
    assert len(found) == 1


def test_a_column_that_is_not_used_may_hold_anything(tmp_path):
    far = pyarrow.array(np.full(60, 2**60), pyarrow.timestamp("ms"))
    both = pyarrow.Table.from_pandas(table()).append_column("when", far)
    pyarrow.parquet.write_table(both, tmp_path / "a.parquet")
    assert content(load(tmp_path / "a.parquet")) == EXPECTED


def test_fitting_keeps_a_given_length_and_a_rare_class_of_long_texts(tmp_path):
    texts = [f"short {n}" for n in range(2000)] + [f"{'long ' * 20}{n}" for n in range(10)]
    path = {"data.path": saved(tmp_path, [0, 1] * 1000 + [2] * 10, texts)}
    assert load_study("classify", path).data.length == 103
    assert load_study("classify", path | {"data.length": 300}).data.length == 300


def test_in_a_csv_file_numbers_stay_numbers_and_formulas_stay_text():
    cells = ["-1", "+2.5", "-1e-3", "-1+A1", "=1", "-"]
    found = storage.as_csv(pd.DataFrame({"label": cells})).split()
    assert found == ["label", "-1", "+2.5", "-1e-3", "'-1+A1", "'=1", "'-"]


def as_classes(path, **settings):
    return dataset.load(DataConfig(task="text", path=str(path), length=16, **settings))


def with_texts(root, *folders):
    for number, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        for n in range(20):
            (root / folder / str(n)).write_text(f"text {number} {n}")
    return root


def test_folders_that_hold_the_same_folders_are_not_taken_for_classes_in_silence(tmp_path):
    splits = with_texts(
        tmp_path / "a", "training/pos", "training/neg", "testing/pos", "testing/neg"
    )
    assert (as_classes(splits).labels, len(as_classes(splits).test)) == (["neg", "pos"], 40)
    languages = with_texts(tmp_path / "b", "en/pos", "en/neg", "de/pos", "de/neg")
    with pytest.raises(UserError, match="each hold the folders neg, pos"):
        as_classes(languages)
    assert as_classes(languages, labels_as_text=True).labels == ["de", "en"]


def test_a_class_may_be_called_training_but_splits_are_no_classes(tmp_path):
    classes = ["billing", "blood-test", "development", "training"]
    assert as_classes(with_texts(tmp_path / "a", *classes)).labels == classes
    with pytest.raises(UserError, match="hold texts and no labels"):
        as_classes(with_texts(tmp_path / "b", "train", "test"))


def test_partitions_keep_the_splits_that_their_files_name(tmp_path):
    for part, split in itertools.product(("lang=en", "lang=de"), ("train", "test")):
        (tmp_path / part).mkdir(exist_ok=True)
        rows = "".join(f"{part} {split} {n},{n % 2}\n" for n in range(50))
        (tmp_path / part / f"{split}.csv").write_text(f"text,label\n{rows}")
    data = as_classes(tmp_path)
    assert {text.split()[1] for (text,) in data.texts(data.test)} == {"test"}
    assert len(data.test) == 100


def test_multi_hot_labels_keep_their_places(tmp_path):
    rows = [{"text": f"text {n}", "label": [n % 2, n // 2 % 2, n // 4 % 2]} for n in range(80)]
    pd.DataFrame(rows).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    assert len(as_classes(tmp_path / "a.jsonl", label_separator=",").labels) == 8
