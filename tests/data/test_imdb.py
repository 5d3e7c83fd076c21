import gzip
import hashlib
import http.server
import socket
import sys
import threading

import numpy as np
import pytest
import tensorflow_datasets as tfds

from tests.data.files import archived, imdb_folder
from wideattn.config.data import DataConfig
from wideattn.data import dataset
from wideattn.data.readers import tfds as downloads
from wideattn.system.errors import UserError


def load(path, **changes):
    return dataset.load(DataConfig(path=path and str(path), **{"length": 200} | changes))


def texts(split):
    return [bytes((row[row > 0] - 1).astype(np.uint8)) for row in split.tokens()]


def cached(cache):
    return [path for path in cache.rglob("*") if path.is_file() and path.suffix != ".lock"]


def test_archive_and_folder_give_exactly_the_labelled_reviews(tmp_path):
    folder = imdb_folder(tmp_path)
    data = load(archived(folder))
    assert data.fingerprint == load(folder).fingerprint
    for split, parts in (("train", [data.train, data.validation]), ("test", [data.test])):
        files = folder.glob(f"{split}/[pn]*/[0-9]*.txt")
        expected = [(file.read_bytes(), file.parent.name == "pos") for file in files]
        found = [pair for part in parts for pair in zip(texts(part), part.labels, strict=True)]
        assert sorted(found) == sorted(expected)
    assert np.bincount(data.validation.labels).tolist() == [2, 2]
    assert "tensorflow" not in sys.modules


def test_the_cache_follows_the_settings_and_the_files(tmp_path):
    folder = imdb_folder(tmp_path)
    whole = load(folder)
    assert texts(load(folder, length=9).test) == [text[:9] for text in texts(whole.test)]
    assert texts(load(folder, seed=1).validation) != texts(whole.validation)
    sample = load(folder, eval_examples=10).test
    assert set(texts(sample)) < set(texts(whole.test))
    assert texts(sample) != texts(whole.test)[:10]
    (folder / "test/pos/0_7.txt").write_text("edited")
    assert b"edited" in texts(load(folder).test)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-4],
        lambda data: gzip.decompress(data)[: 512 * 250],
        lambda data: b"<html>Not found</html>",
        lambda data: b"",
    ],
)
def test_a_damaged_archive_is_named_and_leaves_nothing_cached(tmp_path, empty_cache, damage):
    archive = archived(imdb_folder(tmp_path))
    archive.write_bytes(damage(archive.read_bytes()))
    with pytest.raises(UserError, match=r"aclImdb\.tar\.gz is not a whole tar archive"):
        load(archive)
    assert not cached(empty_cache)


def test_a_missing_path_or_half_of_the_folder_is_named(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        load(tmp_path / "absent.tar.gz")
    with pytest.raises(UserError, match="has no test/neg"):
        load(imdb_folder(tmp_path) / "train")


@pytest.fixture
def mirror(tmp_path, monkeypatch, empty_cache):
    """Points the download at a loopback server, and returns the archive and a way to misbehave."""
    archive = archived(imdb_folder(tmp_path))
    body, behaviour = archive.read_bytes(), {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = behaviour.get("content", body)
            self.send_response(behaviour.get("status", 200))
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: behaviour.get("cut")])

    def point_at(port):
        info = tfds.download.checksums.UrlInfo(
            tfds.core.utils.Size(len(body)), hashlib.sha256(body).hexdigest(), archive.name
        )
        urls = {f"http://127.0.0.1:{port}/aclImdb_v1.tar.gz": info}
        monkeypatch.setattr(downloads.imdb_reviews_dataset_builder.Builder, "url_infos", urls)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        point_at(server.server_port)
        yield archive, behaviour, point_at
        server.shutdown()


@pytest.mark.parametrize("fault", [{"status": 403}, {"content": b"<html>"}, {"cut": 500}], ids=str)
def test_a_failed_download_says_how_to_supply_the_file_and_can_be_retried(
    mirror, empty_cache, fault
):
    archive, behaviour, _ = mirror
    behaviour |= fault
    with pytest.raises(UserError, match=r"--set data\.path=aclImdb_v1\.tar\.gz"):
        load(None)
    assert not cached(empty_cache)
    behaviour.clear()
    assert load(None).fingerprint == load(archive).fingerprint


def test_a_refused_connection_says_how_to_supply_the_file(mirror):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirror[2](closed.getsockname()[1])
        with pytest.raises(UserError, match="Could not download"):
            load(None)


@pytest.mark.slow
def test_the_real_reviews(real_data):
    data = load(real_data / "aclImdb_v1.tar.gz", length=1000)
    assert [len(split) for split in data.splits.values()] == [22_500, 2_500, 25_000]
    assert data.test.labels.mean() == 0.5
    assert (data.train.rows["length"] > 1000).mean() == pytest.approx(0.49, abs=0.01)
    assert not set(data.train.rows["digest"]) & set(data.validation.rows["digest"])
