"""One asynchronous checkpoint holds the latest state and the best weights, so they never part."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import jax
import orbax.checkpoint as ocp
from etils import epath

from wideattn.model.weights import Weights
from wideattn.store import storage
from wideattn.system.errors import RunFailed, Stopped, UserError
from wideattn.training.step import State


class Snapshot(NamedTuple):
    state: State
    best: Weights
    """The best before this step's own validation, if a stop cut that short."""


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """JAX announces a preemption once, to one counter, and `stopping` must be that one."""
        return False


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        self._folder = folder
        _report_a_failure_once()
        with self._writing():
            self._manager = _Manager(storage.absolute(folder), options=options)

    def save(self, step: int, snapshot: Snapshot) -> None:
        self._save(step, snapshot._asdict())

    def save_untrained(self, weights: Weights) -> None:
        """For a run of no steps, which has no optimiser and no other weights."""
        self._save(0, {"state": {"weights": weights}})

    def _save(self, step: int, trees: dict[str, Any]) -> None:
        if step != self._manager.latest_step():
            items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
            with self._writing():
                self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def restore(self, like: State) -> Snapshot | None:
        """The latest snapshot, laid out as `like` is, whatever mesh wrote it."""
        if self._manager.latest_step() is None:
            return None
        state, best = ocp.args.StandardRestore(like), ocp.args.StandardRestore(like.weights)
        try:
            items = self._manager.restore(None, args=ocp.args.Composite(state=state, best=best))
        except Exception as error:  # Orbax raises many kinds, bare Exception among them
            raise _damaged(self._folder, error) from error
        return Snapshot(items.state, items.best)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: Any) -> None:
        # Closing waits for a save under way, and so for every host, which an error may have lost.
        if kind is None or issubclass(kind, (Stopped, RunFailed)) or jax.process_count() == 1:
            with self._writing():
                self._manager.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with storage.writing(self._folder):
            try:
                yield
            except ValueError as error:  # how TensorStore reports a full disk
                raise OSError(str(error).partition(" [source locations")[0]) from error


def best_weights(folder: epath.Path, step: int, best_step: int, like: Weights) -> Weights:
    """Writes nothing, unlike a manager, so the folder may be read-only."""
    _report_a_failure_once()
    saved = storage.absolute(folder) / str(step)
    # A step is saved once, and a stop can have it saved before its validation has made it the best.
    item, tree = ("state", {"weights": like}) if best_step == step else ("best", like)
    placing = ocp.checkpoint_utils.construct_restore_args(tree)
    try:
        with ocp.PyTreeCheckpointer() as reader:
            asked = ocp.args.PyTreeRestore(tree, placing, partial_restore=item == "state")
            found = reader.restore(saved / item, asked)
    except Exception as error:
        raise _damaged(folder, error) from error
    return found["weights"] if item == "state" else found


def _damaged(folder: epath.Path, error: Exception) -> UserError:
    return UserError(
        f"The checkpoint in {folder} is missing, damaged, or of another model "
        f"({type(error).__name__}). Restore it, or train the run afresh with `compare --rerun`."
    )


@cache
def _report_a_failure_once() -> None:
    """Orbax raises a failure to us. It also logs it, and prints it for each array under way."""
    usual = sys.unraisablehook
    passing_it_on = "async_checkpointer", "checkpoint_manager", "future"
    sys.unraisablehook = lambda it: str(it.exc_value) == "Event loop is closed" or usual(it)
    logging.getLogger("absl").addFilter(lambda it: not (it.module in passing_it_on and it.exc_info))
    logging.getLogger("asyncio").addFilter(lambda it: "OCDBT" not in str(it.exc_info))
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
