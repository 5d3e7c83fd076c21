"""The table of tasks."""

from wideattn.data import imdb, listops
from wideattn.data.source import BYTE_VOCABULARY, Signature, Task

TASKS = {
    "imdb-byte": Task(imdb.read, Signature(BYTE_VOCABULARY, 2)),
    "listops": Task(
        listops.read, Signature(len(listops.SYMBOLS), 10), ("first token",), generated=True
    ),
}
