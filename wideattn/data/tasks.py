"""The table of tasks."""

from typing import Any

from wideattn.config.data import DataConfig
from wideattn.data import aan, connectivity, groups, images, imdb, listops, lm, text
from wideattn.data.source import Signature, Task, Tokens
from wideattn.data.tokenisers import BYTE_VOCABULARY as BYTES
from wideattn.data.tokenisers import byte_tokens, numbered_tokens

_OF_IMAGES: dict[str, Any] = {"parse": images.parse, "baselines": ("pixels",)}


def _bytes(text: str, _: DataConfig) -> Tokens:
    return byte_tokens(text.encode())


TASKS = {
    "imdb-byte": Task(imdb.read, Signature(BYTES, 2), "downloaded", ("path",), text="byte"),
    "imdb-word": Task(
        imdb.read, Signature(0, 2), "downloaded", ("path", "vocabulary"), text="word"
    ),
    "imdb-pairs": Task(
        imdb.read_pairs,
        Signature(BYTES, 2, 2),
        "downloaded",
        ("path", "tokens", "vocabulary"),
        text="chosen",
    ),
    "listops": Task(
        listops.read,
        Signature(len(listops.SYMBOLS), 10),
        "generated",
        ("path",),
        parse=lambda text, _: listops.tokenise(text),
        baselines=("first token",),
    ),
    "matching": Task(aan.read, Signature(BYTES, 2, 2), "unavailable", ("path",), parse=_bytes),
    "image": Task(
        images.read_cifar, Signature(BYTES, 10), "downloaded", ("path", "shrink"), **_OF_IMAGES
    ),
    "pathfinder": Task(
        images.read_pathfinder,
        Signature(BYTES, 2),
        "unavailable",
        ("path", "shrink", "side", "level"),
        **_OF_IMAGES,
    ),
    "text": Task(text.read, None, "unavailable", text.OPTIONS, text="chosen"),
    "lm": Task(lm.read, Signature(BYTES, 256), "unavailable", ("path", "encoding"), parse=_bytes),
    "a5": Task(
        groups.read,
        groups.signature,
        "generated",
        ("group",),
        parse=groups.parse,
        fresh=groups.draw,
    ),
    "connectivity": Task(
        connectivity.read,
        connectivity.signature,
        "generated",
        ("nodes",),
        parse=lambda text, config: numbered_tokens(text, config.nodes),
    ),
}
