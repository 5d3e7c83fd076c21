"""Tables in the forms in which people publish them."""

import gzip
import json

import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

import wideattn
from tests.data.test_text import content, load
from wideattn.system.errors import UserError

ROWS = pd.DataFrame({"text": [f"a film, no. {n}; yes" for n in range(80)], "label": [0, 1] * 40})
TRAIN, TEST = ROWS[:60], ROWS[60:]
NAMED = {"info": {"features": {"label": {"names": ["pos", "neg"], "_type": "ClassLabel"}}}}


def save(file, rows, named=False):
    file.parent.mkdir(parents=True, exist_ok=True)
    table = pyarrow.Table.from_pandas(rows, preserve_index=False)
    table = table.replace_schema_metadata({"huggingface": json.dumps(NAMED)} if named else {})
    if file.suffix == ".parquet":
        pyarrow.parquet.write_table(table, file)
    else:
        with pyarrow.ipc.new_stream(file, table.schema) as stream:
            stream.write_table(table)
    return file


def pairs(rows):
    return sorted((text, str(label)) for text, label in rows.itertuples(index=False))


@pytest.mark.parametrize(
    ("name", "saved", "settings"),
    [
        ("a.tsv", ROWS.to_csv(sep="\t", index=False, header=False), {"columns": ["text", "label"]}),
        ("a.csv", ROWS.to_csv(header=False), {"columns": ["id", "text", "label"]}),
        ("a.json", ROWS.to_json(orient="records", indent=2), {}),
        ("a.JSONL.gz", ROWS.to_json(orient="records", lines=True), {}),
        ("a.csv.gz", "\ufeff" + ROWS.to_csv(index=False), {}),
    ],
    ids=["no header", "no header, commas", "array", "lines, gzip", "csv, gzip"],
)
def test_one_file(tmp_path, name, saved, settings):
    pack = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(pack(saved.encode()))
    assert content(load(tmp_path / name, **settings)) == pairs(ROWS)


@pytest.mark.parametrize(
    ("name", "saved", "message"),
    [
        ("a.tsv", b"a fine , long film\t1\ndull\t0\n", r"no header.*data\.columns=\[text,label\]"),
        ("a.json", b'[{"text": "a", "label": 1},\n{"text"', "line 2: .* one whole array"),
        ("a.json", b'["a", "b"]', "item 1: expected a JSON object"),
        ("a.csv.gz", gzip.compress(ROWS.to_csv().encode())[:-9], "not a whole gzip file"),
        ("a.arrow", b"nonsense", "not a whole Arrow stream"),
    ],
    ids=["no header", "cut array", "no objects", "cut gzip", "no arrow"],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, saved, message):
    (tmp_path / name).write_bytes(saved)
    with pytest.raises(UserError, match=message):
        load(tmp_path / name)


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}-0000{i}-of-0000{n}.parquet",
        "data/{split}-0000{i}-of-0000{n}-3fa2.parquet",
        "plain_text/films-{split}-0000{i}-of-0000{n}.parquet",
        "{split}/000{i}.parquet",
        "{split}/data-0000{i}-of-0000{n}.arrow",
    ],
)
def test_shards(tmp_path, pattern):
    for split, parts in {"train": [TRAIN[:25], TRAIN[25:]], "test": [TEST]}.items():
        for i, rows in enumerate(parts):
            save(tmp_path / pattern.format(split=split, i=i, n=len(parts)), rows)
    (tmp_path / "README.md").write_text("A card.")
    data = load(tmp_path)
    assert content(data, ["train", "validation"]) == pairs(TRAIN)
    assert content(data, ["test"]) == pairs(TEST)
    assert [text for (text,) in data.texts(data.train)] == TRAIN.text[data.train.examples].tolist()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["00000-of-00003", "00002-of-00003"], "lacks the shard train-00001-of-00003"),
        (["00000-of-00001", "00000-of-00002", "00001-of-00002"], "mixes the files of two saves"),
        (["00000-of-00001-aa", "00000-of-00001-bb"], "mixes the files of two saves"),
    ],
)
def test_shards_that_are_not_one_whole_save_are_refused(tmp_path, names, message):
    for name in names:
        save(tmp_path / f"train-{name}.parquet", TRAIN)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.slow
@pytest.mark.references
def test_a_folder_that_the_datasets_library_saved(tmp_path):
    datasets = pytest.importorskip("datasets")
    splits = {"train": TRAIN, "test": TEST}
    saved = datasets.DatasetDict({k: datasets.Dataset.from_pandas(v) for k, v in splits.items()})
    saved = saved.cast_column("label", datasets.ClassLabel(names=["pos", "neg"]))
    saved.save_to_disk(tmp_path / "saved", num_shards={"train": 3, "test": 1})
    data = load(tmp_path / "saved")
    assert data.labels == ["pos", "neg"]
    assert data.test.labels.tolist() == TEST.label.tolist()
    assert len(content(load(tmp_path / "saved/train"))) == len(TRAIN)
    (tmp_path / "saved/test").rename(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="lacks the split test"):
        load(tmp_path / "saved")


def test_classes_keep_the_files_own_numbers(tmp_path):
    assert load(save(tmp_path / "a.parquet", ROWS, named=True)).labels == ["pos", "neg"]
    twelve = save(tmp_path / "b.parquet", ROWS.assign(label=ROWS.index % 12))
    assert load(twelve).labels == list(map(str, range(12)))


def test_minus_one_is_a_class_with_a_warning_until_it_is_declared(tmp_path, capsys):
    file = save(tmp_path / "a.parquet", pd.concat([TRAIN, TEST.assign(label=-1)]), named=True)
    assert load(file).labels == ["pos", "neg", "-1"]
    assert capsys.readouterr().err.count("--set data.unlabelled=-1") == 1
    data = load(file, unlabelled=-1)
    assert (data.labels, len(content(data))) == (["pos", "neg"], 60)
    assert "without 20 unlabelled row(s)" in data.origin


@pytest.mark.parametrize("test", [TEST.assign(label=-1), TEST.assign(label=None), TEST[["text"]]])
def test_hidden_test_labels_get_a_way_forward(tmp_path, test, capsys):
    save(tmp_path / "train.parquet", TRAIN), save(tmp_path / "test.parquet", test)
    with pytest.raises(UserError, match=r"hidden.*--set data\.unlabelled=-1"):
        load(tmp_path)
    assert content(load(tmp_path, unlabelled=["-1"])) == pairs(TRAIN)
    assert "the test split has no label" in capsys.readouterr().err


def test_a_warning_is_given_once_however_often_the_file_is_read(tmp_path, capsys):
    text = ROWS.to_csv(sep="\t", index=False) + '" a bad start\t0\nfine\t1\nends here"\t1\n'
    (tmp_path / "a.tsv").write_text(text)
    study = wideattn.load_study("classify", {"data.path": str(tmp_path / "a.tsv")})
    load(**study.data.model_dump(exclude={"task"}))
    assert capsys.readouterr().err.count("one quoted field spans") == 1


@pytest.mark.slow
def test_real_published_files(real_data):
    sst2 = load(real_data / "sst2", columns=["text", "label"])
    # Three of its 6,920 training texts are held out too.
    assert list(map(len, sst2.splits.values())) == [6917, 872, 1821]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/a.parquet", "train/a.arrow"], "one table in two formats"),
        (["train/0000.parquet", "train/0002.parquet"], "lacks the shard number 1"),
        (["cola/train.parquet", "sst2/train.parquet"], "several data sets: cola, sst2"),
    ],
)
def test_tables_that_may_not_be_one_are_not_joined(tmp_path, names, message):
    for name in names:
        save(tmp_path / name, TRAIN)
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_whole_numbers_that_pandas_wrote_with_a_point(tmp_path):
    ROWS.assign(label=ROWS.index % 13 - 1.0).to_csv(tmp_path / "a.csv", index=False)
    assert any("data.unlabelled" in one for one in load(tmp_path / "a.csv").warnings)
    assert load(tmp_path / "a.csv", unlabelled=-1).labels == list(map(str, range(12)))
