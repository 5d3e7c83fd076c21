"""Readers of LRA's and CIFAR-10's files."""

import numpy as np
import pytest

from tests.data.files import archived, cifar_folder, imdb_folder, lra_release
from wideattn.config.data import DataConfig
from wideattn.data import dataset
from wideattn.data.readers import tfds as downloads
from wideattn.data.tasks import listops
from wideattn.system.errors import UserError


def load(task, path, **changes):
    return dataset.load(DataConfig(task=task, path=str(path), **{"length": 1024} | changes))


def text_of(tokens):
    return bytes((tokens[tokens > 0] - 1).astype(np.uint8))


@pytest.mark.parametrize("task", ["listops", "matching", "pathfinder"])
def test_the_archive_and_both_folders_of_the_release_are_the_same_data(tmp_path, task):
    outer = lra_release(tmp_path)
    archive = archived(outer).rename(tmp_path / "lra_release.gz")
    assert len({load(task, p).fingerprint for p in (archive, outer, outer / "lra_release")}) == 1
    assert not list(dataset.load(load(task, archive).config).folder.rglob("*.tsv"))


def test_aan_texts_are_fed_as_they_are_stored(tmp_path):
    test = load("matching", lra_release(tmp_path)).test
    assert list(map(text_of, test.tokens(3))) == [b"b'\"test 3'", b"b'paper 1'"]
    assert test.labels.tolist() == [0, 1] * 10


def test_pathfinder_keeps_black_pixels_and_names_the_empty_file(tmp_path, capsys):
    data = load("pathfinder", lra_release(tmp_path))
    assert [len(split) for split in data.splits.values()] == [32, 4, 4]
    np.testing.assert_array_equal(data.train.tokens()[:, 0], 1 + 255 * data.train.labels)
    assert data.train.tokens().min() == 1
    assert "sample_40.png is an empty file" in capsys.readouterr().err


def test_cifar_is_grey_and_can_be_shrunk(tmp_path):
    folder = cifar_folder(tmp_path)
    data = load("image", folder)
    assert data.fingerprint == load("image", archived(folder)).fingerprint
    pixels = data.test.tokens().astype(int) - 1
    assert set(pixels[:, 0]) == {76}
    np.testing.assert_array_equal(pixels[:, 1] % 10, data.test.labels)
    shrunk = load("image", folder, shrink=2).test.tokens().astype(int)
    assert np.count_nonzero(shrunk[0]) == 256
    assert sorted(shrunk[:, 0] - 1) == pytest.approx((76 + np.arange(40)) / 4, abs=0.6)


def test_cifar_is_downloaded_from_the_address_that_tfds_lists(monkeypatch):
    monkeypatch.setattr(downloads, "download", lambda infos: infos)
    [(url, info)] = downloads.cifar_archive().items()
    assert url.endswith("cifar-10-binary.tar.gz") and len(info.checksum) == 64


@pytest.mark.parametrize(
    ("task", "file", "content", "message"),
    [
        ("matching", "tsv_data/new_aan_pairs.test.tsv", "1.0\tA\tB\n", "line 1.*ids only"),
        ("listops", "listops-1000/basic_val.tsv", "\n[MAX 1 2 ]\t1\n", "line 2: the label is 1"),
        ("listops", "listops-1000/basic_val.tsv", "[MAX 1 [MIN 2 ]\t2", "not one whole"),
        ("listops", "listops-1000/basic_val.tsv", "[AVG 1 ]\t1", "not a ListOps symbol"),
        (
            "listops",
            "listops-1000/basic_val.tsv",
            "[SM " * 1001 + "1" + " ]" * 1001 + "\t1",
            "limit",
        ),
        ("pathfinder", "pathfinder32/curv_contour_length_14/imgs/0/sample_1.png", "x", "sample_1"),
        (
            "pathfinder",
            "pathfinder32/curv_contour_length_14/metadata/1.npy",
            "imgs/1 a.png 0 1",
            "lacks 1",
        ),
    ],
    ids=range(7),
)
def test_a_bad_file_of_the_release_is_named(tmp_path, task, file, content, message):
    outer = lra_release(tmp_path)
    (outer / "lra_release" / file).write_text(content)
    with pytest.raises(UserError, match=message):
        load(task, outer)


def test_square_brackets_matter_and_the_median_rounds_down():
    expressions = [
        "[MAX 1 [MIN 2 3 ] 9 ]",
        "[MAX 1 [MIN 2 3 9 ] ]",
        "( ( [MED 1 ) 4 ) ]",
        "[SM 7 8 ]",
    ]
    assert [listops.evaluate(listops.tokenise(text)) for text in expressions] == [9, 2, 2, 5]


@pytest.mark.slow
def test_the_evaluator_reproduces_every_label_of_the_original_listops(real_data):
    rows = [line.split("\t") for line in (real_data / "listops-original/test.tsv").open()]
    assert len(rows) == 2000
    assert [listops.evaluate(listops.tokenise(e)) for _, e in rows] == [int(v) for v, _ in rows]


def test_imdb_pairs_are_parts_of_one_review_or_of_two(tmp_path):
    folder = imdb_folder(tmp_path)
    for number, file in enumerate(folder.glob("*/[pn]*/[0-9]*.txt")):
        file.write_text(f"{number:03} " * 2 * (2 + number % 5))
    data, seen = load("imdb-pairs", folder), []
    for split in data.splits.values():
        reviews = [[int(text_of(part)[:3]) for part in pair] for pair in split.tokens()]
        assert [a == b for a, b in reviews] == split.labels.tolist()
        assert np.ptp(np.count_nonzero(split.tokens(), -1), axis=1).max() == 0
        seen += set(np.ravel(reviews))
    assert len(seen) == len(set(seen)) == 80
    assert "not LRA's" in data.origin
