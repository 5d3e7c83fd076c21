"""One asynchronous checkpoint holds the latest state and the best weights, so they never part."""

from typing import Any, NamedTuple

import jax
import orbax.checkpoint as ocp
from etils import epath

from wideattn import storage
from wideattn.errors import RunFailed, Stopped, UserError
from wideattn.model.weights import Weights
from wideattn.training.programs import State


class Snapshot(NamedTuple):
    state: State
    best: Weights


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        self._folder = folder
        self._manager = ocp.CheckpointManager(storage.absolute(folder), options=options)

    def save(self, step: int, snapshot: Snapshot) -> None:
        if step != self._manager.latest_step():
            items = {name: ocp.args.StandardSave(tree) for name, tree in snapshot._asdict().items()}
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def restore(self, like: State) -> Snapshot | None:
        """Laid out as `like` is, whatever mesh wrote it."""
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

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        # Closing waits for a save under way, and so for every host, which an error may have lost.
        if kind is None or issubclass(kind, (Stopped, RunFailed)) or jax.process_count() == 1:
            self._manager.close()


def best_weights(folder: epath.Path, step: int, like: Weights) -> Weights:
    """Writes nothing, unlike a manager, so the folder may be read-only."""
    try:
        with ocp.StandardCheckpointer() as reader:
            return reader.restore(storage.absolute(folder) / str(step) / "best", like)
    except Exception as error:
        raise _damaged(folder, error) from error


def _damaged(folder: epath.Path, error: Exception) -> UserError:
    return UserError(
        f"The checkpoint in {folder} is missing, damaged, or of another model "
        f"({type(error).__name__}). Restore it, or train the run afresh with `compare --rerun`."
    )
