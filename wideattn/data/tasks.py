"""The table of tasks."""

from wideattn.data import aan, connectivity, groups, images, imdb, listops, lm, text
from wideattn.data.source import Signature, Task
from wideattn.data.tokenisers import BYTE_VOCABULARY as BYTES

TASKS = {
    "imdb-byte": Task(imdb.read, Signature(BYTES, 2), "downloaded", "byte"),
    "imdb-word": Task(imdb.read, Signature(0, 2), "downloaded", "word"),
    "imdb-pairs": Task(imdb.read_pairs, Signature(BYTES, 2, 2), "downloaded", "chosen"),
    "listops": Task(
        listops.read, Signature(len(listops.SYMBOLS), 10), "generated", baselines=("first token",)
    ),
    "matching": Task(aan.read, Signature(BYTES, 2, 2), "unavailable"),
    "image": Task(images.read_cifar, Signature(BYTES, 10), "downloaded", baselines=("pixels",)),
    "pathfinder": Task(
        images.read_pathfinder, Signature(BYTES, 2), "unavailable", baselines=("pixels",)
    ),
    "text": Task(text.read, None, "unavailable", "chosen"),
    "lm": Task(lm.read, Signature(BYTES, 256), "unavailable"),
    "a5": Task(groups.read, groups.signature, "generated", fresh=groups.draw),
    "connectivity": Task(connectivity.read, connectivity.signature, "generated"),
}
