"""A damaged cache is made again, and one that cannot be filled gets one message."""

import errno
import http.server
import os
import resource
import threading

import numpy as np
import pytest
import tensorflow_datasets as tfds

import wideattn
from tests.data.files import table
from wideattn.config.data import DataConfig
from wideattn.data import dataset
from wideattn.data.readers import tfds as downloads
from wideattn.data.tokens.tokenisers import Bytes
from wideattn.system.errors import UserError
from wideattn.training import checkpoints  # noqa: F401

CONFIG = DataConfig(task="listops", length=16, train_examples=50, eval_examples=10)


@pytest.mark.parametrize("name", ["tokens", "rows.npy"])
@pytest.mark.parametrize(
    "damage", [lambda old: bytes(len(old)), lambda old: old[:-3]], ids=["zeroed", "truncated"]
)
def test_a_damaged_file_is_made_again(empty_cache, capsys, name, damage):
    good = dataset.load(CONFIG)
    tokens, labels = good.train.tokens(), good.train.labels
    (file,) = empty_cache.glob(f"tokens/*/{name}")
    damaged = file.with_name(".damaged")  # in place, it would change under `good` too
    damaged.write_bytes(damage(file.read_bytes()))
    damaged.replace(file)
    for _ in range(2):
        again = dataset.load(CONFIG)
        np.testing.assert_array_equal(again.train.tokens(), tokens)
        np.testing.assert_array_equal(again.train.labels, labels)
    assert capsys.readouterr().err.count(f"{file.parent} in the cache is damaged") == 1


def test_a_read_only_cache_serves_what_it_has_and_is_named_for_the_rest(empty_cache, monkeypatch):
    fingerprint, real = dataset.load(CONFIG).fingerprint, os.open

    def read_only(path, flags, *more, **options):  # permissions would not hold root back
        if str(path).startswith(str(empty_cache)) and flags & (os.O_RDWR | os.O_WRONLY):
            raise OSError(errno.EROFS, "Read-only file system", path)
        return real(path, flags, *more, **options)

    monkeypatch.setattr(os, "open", read_only)
    assert dataset.load(CONFIG).fingerprint == fingerprint
    with pytest.raises(UserError, match=f"{empty_cache}.*Read-only.*Set WIDEATTN_CACHE"):
        dataset.load(CONFIG.model_copy(update={"seed": 1}))


def test_a_disk_that_fills_is_named_and_keeps_no_part(empty_cache):
    large = DataConfig(task="a5", length=4096, train_examples=1000, eval_examples=10)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, limits[1]))
    try:
        with pytest.raises(UserError, match=f"Cannot write the cache at {empty_cache}.*/targets: "):
            dataset.load(large)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in empty_cache.glob("tokens/*") if path.suffix != ".lock"] == []


@pytest.mark.parametrize("sends_a_part", [False, True])
def test_a_stalled_download_is_given_up_and_named(empty_cache, monkeypatch, sends_a_part):
    ended = threading.Event()

    class Stalling(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if sends_a_part:
                self.send_response(200)
                self.send_header("Content-Length", "1000")
                self.end_headers()
                self.wfile.write(bytes(10))
            ended.wait(5)

    monkeypatch.setattr(downloads, "STALLED_SECONDS", 0.1, raising=False)
    monkeypatch.setattr(downloads, "RETRIES", 0)
    info = tfds.download.checksums.UrlInfo(tfds.core.utils.Size(1000), "0" * 64, "a.tar.gz")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stalling) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/a.tar.gz"
        try:
            with pytest.raises(UserError, match=rf"{url} \(the server sent nothing.*=a\.tar\.gz"):
                downloads.download({url: info})
        finally:
            ended.set()
            server.shutdown()


def test_a_fitted_length_and_any_other_tokenise_the_texts_once(empty_cache, tmp_path, monkeypatch):
    table().to_csv(tmp_path / "a.csv", index=False)
    tokenised, tokens = [], Bytes.tokens
    monkeypatch.setattr(Bytes, "tokens", lambda *given: tokenised.append(1) or tokens(*given))
    config = wideattn.load_study("classify", {"data.path": tmp_path / "a.csv"}).data
    fitted, short = dataset.load(config), dataset.load(config.model_copy(update={"length": 5}))
    np.testing.assert_array_equal(short.test.tokens(), fitted.test.tokens()[:, :5])
    assert len(tokenised) == len(table())
