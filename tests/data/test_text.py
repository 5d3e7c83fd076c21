import csv
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow_datasets as tfds

from tests.data.files import table
from wideattn.config.data import DataConfig
from wideattn.data import dataset
from wideattn.system.errors import UserError

CLEAN = table().to_csv(index=False)


def load(path, **changes):
    return dataset.load(DataConfig(task="text", path=str(path), **{"length": 40} | changes))


def written(folder, content, name="data.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def content(data, splits=("train", "validation", "test")):
    parts = [data.splits[name] for name in splits]
    pairs = (zip(data.texts(part), part.labels, strict=True) for part in parts)
    return sorted((*texts, data.labels[label]) for pair in pairs for texts, label in pair)


EXPECTED = sorted(table().itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("name", "saved", "settings"),
    [
        ("a.csv", table().to_csv(index=False, sep=";"), {}),
        ("a.TSV", table().to_csv(index=False, sep="\t"), {}),
        ("a.csv", table().to_csv(quoting=csv.QUOTE_ALL), {}),
        ("a.csv", CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), {"encoding": "UTF8"}),
        ("a.csv", "\n" + CLEAN.replace(",spam\n", ", spam \n\n,\n"), {}),
        ("a.csv", CLEAN.replace("text,label", " Text , LABEL "), {}),
        ("a.csv", "My data\n\n" + CLEAN, {"skip_lines": 1}),
        ("a.csv", CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("a.jsonl", table().to_json(orient="records", lines=True), {}),
        ("a.parquet", table().to_parquet(), {}),
    ],
    ids=range(10),
)
def test_a_file_as_people_save_it_is_the_clean_one(tmp_path, name, saved, settings):
    data = load(written(tmp_path, saved, name), **settings)
    assert content(data) == EXPECTED
    assert data.fingerprint == load(written(tmp_path, CLEAN)).fingerprint


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("My data\n" + CLEAN, r'Columns found: "My data".*data\.skip_lines'),
        ("Exported, 2024\n" + table().to_csv(), r"data\.skip_lines"),
        (CLEAN.encode("cp1252"), r"data\.csv is not in data\.encoding"),
        (CLEAN.replace("text,", "review,"), 'Columns found: "review", "label"'),
        (CLEAN + ",spam\nfine,\n", "empty text at line 122; .* missing label at line 123"),
        (CLEAN + "one, two,spam\n", "line 122: 3 fields"),
        (CLEAN + '"open,spam\nmore,spam\n', "line 122.*quoted"),
        (CLEAN.replace(",NA", ",spam"), 'one class only: "spam"'),
        ("text,label\n" + "".join(f"a,{n}\n" for n in range(2000)), "1,000 classes at line 1002"),
        ("text,label\na,x\nb,y\n", "too few"),
        ("", "no labelled text"),
        (CLEAN + CLEAN, "the header again at line 122"),
    ],
    ids=range(12),
)
def test_what_is_wrong_or_ambiguous_is_named(tmp_path, saved, message):
    with pytest.raises(UserError, match=message):
        load(written(tmp_path, saved))


@pytest.mark.parametrize(
    ("saved", "warning"),
    [
        (CLEAN + "x,Spam.\n", '"Spam." as "spam" in 1 row'),
        (CLEAN + "x,other\n", '"other" counts as a class, with 1 row(s) from line 122'),
        (table().to_csv(sep="\t") + '1\t"Wow\tspam\n2\tno"\tspam\n', "data.quoted = false"),
        ("text,label\n" + "".join(f"电影{n},{n % 2}\n" for n in range(40)), "data.tokens = byte"),
    ],
    ids=range(4),
)
def test_what_is_probably_a_mistake_gets_a_warning(tmp_path, capsys, saved, warning):
    load(written(tmp_path, saved), tokens="word")
    assert warning in capsys.readouterr().err


def test_bad_rows_can_be_skipped_aloud_and_a_long_field_is_kept(tmp_path, capsys):
    data = load(written(tmp_path, CLEAN + "x" * 300_000 + ",spam\n,spam\n"), bad_rows="skip")
    assert content(data) == sorted([*EXPECTED, ("x" * 300_000, "spam")])
    assert "line 123" in capsys.readouterr().err
    assert "without 1 bad row" in data.origin


def test_the_split_is_stratified_ignores_order_and_keeps_duplicates_and_groups_together(tmp_path):
    rows = table(600).assign(author=np.arange(600) // 6 * 3 + np.arange(600) % 3)
    rows = pd.concat([rows, rows[:50].assign(author=rows.author[:50] + 1000)])
    data = load(written(tmp_path, rows.to_csv(index=False)), group_column="Author")
    homes = np.zeros(len(rows))
    for number, split in enumerate(data.splits.values()):
        homes[split.index] = number
        assert split.labels.mean() == pytest.approx(1 / 3, abs=0.04)
    assert len(data.test) == pytest.approx(65, abs=6)
    for key in ("text", "author"):
        assert rows.assign(home=homes).groupby(key).home.nunique().max() == 1
    backwards = load(
        written(tmp_path, rows[::-1].to_csv(index=False), "b.csv"), group_column="author"
    )
    assert content(backwards, ["test"]) == content(data, ["test"])


def test_a_folder_of_splits_keeps_them_and_names_unseen_labels(tmp_path):
    written(tmp_path, CLEAN, "train.csv")
    written(tmp_path, table(6).to_json(orient="records", lines=True), "Test.jsonl")
    data = load(tmp_path)
    assert (content(data), len(data.test)) == (EXPECTED, 6)
    written(tmp_path, '\n{"text": "a", "label": 7.0}', "Test.jsonl")
    with pytest.raises(UserError, match='the label "7", which train lacks, at line 2'):
        load(tmp_path)


def test_a_folder_a_class(tmp_path):
    for number, (text, label) in enumerate(EXPECTED):
        (tmp_path / label).mkdir(exist_ok=True)
        written(tmp_path / label, text + "\n", f"{number}.txt")
    written(tmp_path / "spam", b"\xff", ".DS_Store")
    assert content(load(tmp_path)) == EXPECTED


def test_a_prepared_tfds_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    rows = {str(n): {"text": f"text {n}", "label": ["neg", "pos"][n % 2]} for n in range(30)}

    class WideattnImdb(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=["neg", "pos"])
            features = tfds.features.FeaturesDict({"text": tfds.features.Text(), "label": label})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield from rows.items()

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    builder = WideattnImdb(file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    expected = sorted((row["text"], row["label"]) for row in rows.values())
    assert content(load("tfds:wideattn_imdb")) == expected
    with pytest.raises(UserError, match="No prepared TFDS dataset"):
        load("tfds:absent")


def test_word_ids_come_from_train_alone_and_are_the_same_in_another_process(tmp_path):
    data = load(file := written(tmp_path, CLEAN), tokens="word")
    assert data.words[:6] == ["<pad>", "<unknown>", "café", "end", "hello", "buy"]
    assert (data.test.tokens()[:, 2] == 1).all() and (data.train.tokens()[:, 2] > 1).all()
    assert len(load(file, tokens="word", vocabulary=5).words) == 5
    code = (
        "from wideattn.config.schema import DataConfig; from wideattn.data import dataset;"
        f"print(dataset.load({data.config!r}).fingerprint)"
    )
    other = os.environ | {"PYTHONHASHSEED": "7", "WIDEATTN_CACHE": str(tmp_path / "other")}
    printed = subprocess.check_output([sys.executable, "-c", code], env=other, text=True)
    assert printed.strip() == data.fingerprint
