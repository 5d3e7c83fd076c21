"""The downloads of tensorflow-datasets, and the data sets that a user has prepared with it."""

import contextlib
import functools
import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.datasets.imdb_reviews import imdb_reviews_dataset_builder

from wideattn.data import cache
from wideattn.system.console import console, say
from wideattn.system.errors import UserError

STALLED_SECONDS = 30
RETRIES = 2  # its own ten keep someone who is offline waiting for over three minutes
_CHUNK = 1000


@contextlib.contextmanager
def _configured() -> Iterator[None]:
    """A block within which tensorflow-datasets is as we need it. It has no settings for these."""
    patient = functools.partial(downloader._open_url, timeout=STALLED_SECONDS)
    with (
        # Otherwise it asks Google's bucket for metadata, even about local files.
        mock.patch.object(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True),
        mock.patch.multiple(downloader, MAX_RETRIES=RETRIES, _open_url=patient),
        mock.patch.object(tfds.core.utils.tqdm_utils, "_active", console.is_terminal),
        contextlib.redirect_stdout(io.StringIO()),  # its messages name temporary folders
    ):
        yield


def imdb_archive() -> epath.Path:
    return download(imdb_reviews_dataset_builder.Builder.url_infos)


def cifar_archive() -> epath.Path:
    return download(tfds.image_classification.Cifar10.url_infos)


@_configured()
def prepared(name: str) -> Any:
    """A dataset that TFDS has prepared already: nothing is downloaded."""
    try:
        builder = read_only_builder.builder_from_files(name)
    except (tfds.core.DatasetNotFoundError, ValueError):
        raise UserError(
            f'No prepared TFDS dataset "{name}" is in ~/tensorflow_datasets or '
            f"TFDS_DATA_DIR. Prepare it: tfds build {name} --file_format=array_record"
        ) from None
    if builder.info.file_format.value not in ("array_record", "parquet"):
        raise UserError(
            f'The TFDS dataset "{name}" is in TFRecord files, which need TensorFlow. '
            f"Prepare it again: tfds build {name} --file_format=array_record"
        )
    return builder


@_configured()
def download(url_infos: dict[str, Any]) -> epath.Path:
    """The one file that a stock builder lists, checked against its size and checksum."""
    [(url, info)] = url_infos.items()

    def fetch(folder: Path) -> None:
        say(f"Downloading {url} ({info.size})")
        manager = tfds.download.DownloadManager(
            download_dir=folder / "parts", url_infos=url_infos, force_checksums_validation=True
        )
        try:
            manager.download(url).rename(folder / "archive")
        except Exception as error:  # of requests, urllib3 or tensorflow-datasets
            if isinstance(error, OSError) and error.errno in cache.NO_ROOM:
                raise cache.cannot_write(folder / "archive", error) from error
            raise UserError(
                f"Could not download {url} ({_cause(error)}). Fetch the file another way, "
                f"and pass it with --set data.path={url.rpartition('/')[2]}"
            ) from error

    def has_published_checksum(folder: Path) -> bool:
        with (folder / "archive").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == info.checksum

    folder = cache.entry(f"downloads/{info.checksum[:16]}", fetch, has_published_checksum)
    return epath.Path(folder / "archive")


def _cause(error: Exception) -> str:
    if "checksum" in str(error).lower():
        return "what came has the wrong checksum"
    if "timed out" in str(error):
        return f"the server sent nothing for {STALLED_SECONDS} s"
    return type(error).__name__


def rows(builder: Any, split: str) -> Iterator[dict[str, Any]]:
    with _configured():
        source = builder.as_data_source(split)
    for start in range(0, len(source), _CHUNK):
        yield from source.__getitems__(range(start, min(start + _CHUNK, len(source))))
