"""Images as sequences of grey pixels, row by row: CIFAR-10 and Pathfinder."""

import io
import itertools
import re
from collections.abc import Iterator

import numpy as np
from etils import epath
from jaxtyping import Real
from PIL import Image

from wideattn.config.data import DataConfig, Images
from wideattn.data.readers import archives
from wideattn.data.source import Example, Signature, Source, Tokens
from wideattn.data.task import Task
from wideattn.data.tokens.tokenisers import BYTE_VOCABULARY
from wideattn.data.tokens.vocabulary import as_tokens
from wideattn.system.console import warn
from wideattn.system.errors import UserError

_CIFAR_LABELS = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR_SIDE, _CIFAR_RECORD = 32, 1 + 3 * 32 * 32
_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601


def read_cifar(config: DataConfig) -> Source:
    origin = "CIFAR-10 (Krizhevsky, 2009) in grey" + _scale(config, _CIFAR_SIDE)
    return Source(_cifar(config), _CIFAR_LABELS.split(), origin, ordered=False)


def read_pathfinder(config: DataConfig) -> Source:
    if not config.path:
        raise UserError(f"Set data.path to LRA's release, or its folder pathfinder{config.side}.")
    origin = f"Pathfinder, {config.level}, in LRA's format" + _scale(config, config.side)
    examples = _pathfinder(archives.locate(config.path), config)
    return Source(examples, ["apart", "connected"], origin, ordered=False)


def _parse(path: str, side: int, shrink: int) -> Tokens:
    try:
        grey = np.asarray(Image.open(path).convert("L"))
    except OSError as error:
        raise ValueError(f"give the path of an image ({error})") from None
    if grey.shape != (side, side):
        raise ValueError(f"{path} is {grey.shape} pixels, and the model takes {side} a side")
    return _tokens(grey, shrink)


def _shrunk(config: DataConfig, side: int) -> int:
    if side % config.shrink:
        raise UserError(f"data.shrink = {config.shrink} must divide the images' side, {side}.")
    return side // config.shrink


def _scale(config: DataConfig, side: int) -> str:
    return f", {_shrunk(config, side)} pixels a side"


def _tokens(grey: Real[np.ndarray, "side side"], shrink: int) -> Tokens:
    side = len(grey) // shrink
    return as_tokens(grey.reshape(side, shrink, side, shrink).mean((1, 3)).round().ravel(), 256)


def _cifar(config: DataConfig) -> Iterator[Example]:
    if config.path:
        path = archives.locate(config.path)
    else:
        from wideattn.data.readers import tfds  # slow to import

        path = tfds.cifar_archive()
    found = set()
    for match, file in archives.members(path, r"(data_batch_\d|test_batch)\.bin"):
        found.add(split := "test" if match[1] == "test_batch" else "train")
        places = itertools.count()
        while record := file.read(_CIFAR_RECORD):
            if len(record) < _CIFAR_RECORD or record[0] > 9:
                raise UserError(f"{match.string} is cut short, or not in CIFAR-10's binary layout.")
            grey = _LUMA @ np.frombuffer(record, np.uint8, offset=1).reshape(3, -1)
            tokens = _tokens(grey.reshape(32, 32), config.shrink)
            yield Example(split, (tokens,), record[0], place=next(places))
    if len(found) < 2:
        raise UserError(
            f"{path} lacks data_batch_1.bin or test_batch.bin. Give CIFAR-10's binary version."
        )


def _pathfinder(path: epath.Path, config: DataConfig) -> Iterator[Example]:
    """The examples, in two passes, since an archive may hold the images before their labels."""
    folder = f"pathfinder{config.side}/{config.level}"
    labels, listed_at = {}, {}
    for match, file in archives.members(path, rf"{re.escape(folder)}/metadata/(\d+)\.npy"):
        for number, line in enumerate(file, 1):  # text, despite the name
            if fields := line.decode(errors="replace").split():
                if len(fields) < 4 or fields[3] not in ("0", "1"):
                    raise UserError(f"{match.string}, line {number}: field 4 must be 0 or 1.")
                image = f"{fields[0]}/{fields[1]}"
                labels[image], listed_at[image] = int(fields[3]), (int(match[1]), number)
    if not labels:
        raise UserError(f"{path} has no {folder}/metadata/*.npy; see data.side and data.level.")
    places = {image: n for n, image in enumerate(sorted(listed_at, key=listed_at.__getitem__))}

    for match, file in archives.members(path, rf"{re.escape(folder)}/(imgs/\d+/[^/]+\.png)"):
        if (label := labels.pop(match[1], None)) is None:
            continue
        if not (content := file.read()):
            warn(f"{match.string} is an empty file, as one in the release is; it is left out")
            continue
        try:
            grey = np.asarray(Image.open(io.BytesIO(content)).convert("L"))
        except OSError as error:
            raise UserError(f"{match.string} is not a whole image.") from error
        if grey.shape != (config.side, config.side):
            raise UserError(
                f"{match.string} is {grey.shape} pixels, and data.side = {config.side}."
            )
        yield Example("train", (_tokens(grey, config.shrink),), label, place=places[match[1]])
    if labels:
        raise UserError(f"{path} lacks {len(labels):,} listed image(s), such as {min(labels)}.")


CIFAR = Task(
    read_cifar,
    Signature(BYTE_VOCABULARY, 10),
    "downloaded",
    ("path", "shrink"),
    baselines=("pixels",),
    parse=lambda path, config: _parse(path, _CIFAR_SIDE, config.shrink),
    image_side=lambda config: _shrunk(config, _CIFAR_SIDE),
    explainable=False,
)
PATHFINDER = Task(
    read_pathfinder,
    Signature(BYTE_VOCABULARY, 2),
    "unavailable",
    ("path", *Images.model_fields),
    baselines=("pixels",),
    parse=lambda path, config: _parse(path, config.side, config.shrink),
    image_side=lambda config: _shrunk(config, config.side),
    explainable=False,
)
