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
    "imdb-byte": Task(imdb.read, Signature(BYTES, 2), "downloaded", "byte"),
    "imdb-word": Task(imdb.read, Signature(0, 2), "downloaded", "word"),
    "imdb-pairs": Task(imdb.read_pairs, Signature(BYTES, 2, 2), "downloaded", "chosen"),
    "listops": Task(
        listops.read,
        Signature(len(listops.SYMBOLS), 10),
        "generated",
        parse=lambda text, _: listops.tokenise(text),
        baselines=("first token",),
    ),
    "matching": Task(aan.read, Signature(BYTES, 2, 2), "unavailable", parse=_bytes),
    "image": Task(images.read_cifar, Signature(BYTES, 10), "downloaded", **_OF_IMAGES),
    "pathfinder": Task(images.read_pathfinder, Signature(BYTES, 2), "unavailable", **_OF_IMAGES),
    "text": Task(text.read, None, "unavailable", "chosen"),
    "lm": Task(lm.read, Signature(BYTES, 256), "unavailable", parse=_bytes),
    "a5": Task(groups.read, groups.signature, "generated", parse=groups.parse, fresh=groups.draw),
    "connectivity": Task(
        connectivity.read,
        connectivity.signature,
        "generated",
        parse=lambda text, config: numbered_tokens(text, config.nodes),
    ),
}
