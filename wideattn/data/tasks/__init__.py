"""Tasks: a file each, behind the interface of `Task`."""

from wideattn.config.data import DataConfig
from wideattn.data.task import Target, Task
from wideattn.data.tasks import (
    aan,
    connectivity,
    corpus,
    groups,
    hops,
    images,
    imdb,
    listops,
    lm,
    text,
)
from wideattn.model.settings.section import is_own
from wideattn.system import plugins
from wideattn.system.errors import UserError

TASKS = {
    "imdb-byte": imdb.BYTES,
    "imdb-word": imdb.WORDS,
    "imdb-pairs": imdb.PAIRS,
    "listops": listops.TASK,
    "matching": aan.TASK,
    "image": images.CIFAR,
    "pathfinder": images.PATHFINDER,
    "text": text.TASK,
    "lm": lm.TASK,
    "corpus": corpus.TASK,
    "a5": groups.TASK,
    "hops": hops.TASK,
    "connectivity": connectivity.TASK,
}


def task_of(name: str) -> Task:
    """One of the table, or a user's own as "module:NAME"."""
    if name in TASKS:
        return TASKS[name]
    if not is_own(name):
        raise UserError(
            f'data.task = "{name}": the tasks are {", ".join(TASKS)}, '
            'or your own as "my_module:TASK".'
        )
    found = plugins.load("data.task", name)
    if not isinstance(found, Task):
        raise UserError(f"{name} must be an instance of wideattn.data.Task.")
    return found


def target_of(config: DataConfig) -> Target:
    return task_of(config.task).target(config)
