"""A run's metrics: a row a step in metrics.jsonl, and the same for TensorBoard."""

import json
import os
from typing import Any

from tensorboardX import SummaryWriter

from wideattn import storage
from wideattn.errors import UserError
from wideattn.parallel import hosts
from wideattn.runs import RunFolder


class History:
    """Written before every checkpoint, and cut back to it on resuming: each step stands once."""

    def __init__(self, folder: RunFolder, step: int) -> None:
        self._folder = folder
        self.rows: list[dict[str, Any]] = hosts.on_main(lambda: folder.metrics()[:step])
        if len(self.rows) < step:
            raise UserError(
                f"{folder.metrics_file} ends before step {step}, where the checkpoint is. "
                f"Train the run afresh with --rerun {folder.name}"
            )
        self._board = None
        if hosts.is_main():
            for events in folder.path.glob("events.out.tfevents.*"):
                events.unlink()
            self._board = SummaryWriter(os.fspath(folder.path))
        self._shown = 0

    def best(self, metric: str) -> dict[str, Any] | None:
        """The first of the validated rows with the highest score."""
        validated = [row for row in self.rows if metric in row]
        return max(validated, key=lambda row: row[metric], default=None)

    def write(self) -> None:
        if not self._board:
            return
        lines = (json.dumps(row) + "\n" for row in self.rows)
        storage.write(self._folder.metrics_file, "".join(lines))
        for row in self.rows[self._shown :]:
            for name in row.keys() - {"step"}:
                self._board.add_scalar(name, row[name], row["step"])
        self._shown = len(self.rows)

    def __enter__(self) -> "History":
        return self

    def __exit__(self, *_: Any) -> None:
        self.write()
        if self._board:
            self._board.close()
