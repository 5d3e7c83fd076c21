"""tensorflow-datasets' downloads and builders. Its own builders need TensorFlow to read files."""

import contextlib
import functools
import hashlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import read_only_builder
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.datasets.imdb_reviews import imdb_reviews_dataset_builder

from wideattn.data import cache
from wideattn.data.readers import archives
from wideattn.data.source import READER
from wideattn.system.console import console, say
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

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


class WideattnImdb(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, reviews: dict[str, dict[str, Any]], **options: Any) -> None:
        self._reviews = reviews
        super().__init__(**options)

    def _info(self) -> tfds.core.DatasetInfo:
        label = tfds.features.ClassLabel(names=["neg", "pos"])
        features = tfds.features.FeaturesDict({"text": tfds.features.Text(), "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {split: self._generate_examples(split) for split in self._reviews}

    def _generate_examples(self, split: str) -> Iterator[tuple[str, Any]]:
        yield from self._reviews[split].items()


@_configured()
def imdb(path: str | None) -> Any:
    """The prepared dataset, from an archive or folder, or else downloaded."""

    def prepare(folder: Path) -> None:
        url_infos = imdb_reviews_dataset_builder.Builder.url_infos
        source = archives.locate(path) if path else download(url_infos)
        try:
            reviews = _read_reviews(source)
        except archives.DAMAGE as error:
            raise archives.damaged(source, error) from error
        except OSError as error:  # or it would be taken for a fault of the cache
            raise UserError(f"Cannot read {source}: {error}.") from error
        try:
            builder = WideattnImdb(reviews, data_dir=folder, file_format="array_record")
            local = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=local)
        except (OSError, RuntimeError) as error:  # the latter is ArrayRecord's failed write
            raise cache.cannot_write(folder, error) from error

    stamp = archives.stamp(archives.locate(path)) if path else None
    folder = cache.entry(f"tfds/imdb-{digest(stamp, READER)}", prepare)
    return tfds.builder_from_directory(folder / WideattnImdb.name / str(WideattnImdb.VERSION))


def _read_reviews(source: epath.Path) -> dict[str, dict[str, Any]]:
    reviews: dict[str, dict[str, Any]] = {"train": {}, "test": {}}
    for match, file in archives.members(source, r"(train|test)/(neg|pos)/([^./][^/]*)\.txt"):
        split, label, name = match.groups()
        reviews[split][f"{label}/{name}"] = {"text": file.read(), "label": label}
    for split, found in reviews.items():
        for label in ("neg", "pos"):
            if not any(key.startswith(label) for key in found):
                raise UserError(
                    f"{source} has no {split}/{label}/*.txt. "
                    "Set data.path to aclImdb_v1.tar.gz, or to the aclImdb folder."
                )
    return reviews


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


def rows(builder: Any, splits: Sequence[str] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    for split in splits or builder.info.splits:
        with _configured():
            source = builder.as_data_source(split)
        for start in range(0, len(source), _CHUNK):
            for row in source.__getitems__(range(start, min(start + _CHUNK, len(source)))):
                yield split, row
