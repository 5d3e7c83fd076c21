"""A run's metrics: a row a step in metrics.jsonl, and the same for TensorBoard."""

import json
import os
from typing import Any

from tensorboardX import SummaryWriter

from wideattn import storage
from wideattn.errors import UserError
from wideattn.metrics import METRICS
from wideattn.parallel import hosts
from wideattn.runs import RunFolder


class History:
    """Written before every checkpoint, and cut back to it on resuming: each step stands once."""

    def __init__(self, folder: RunFolder, step: int, metric: str) -> None:
        self._folder, self._metric = folder, f"validation_{metric}"
        self._sign = METRICS[metric].sign
        self.rows: list[dict[str, Any]] = hosts.on_main(lambda: folder.metrics()[:step])
        if len(self.rows) < step:
            raise UserError(
                f"{folder.metrics_file} ends before step {step}, where the checkpoint is. "
                f"Train the run afresh with --rerun {folder.name}"
            )
        self.best: dict[str, Any] | None = None
        self.since_best = 0
        for row in self.rows:
            if self._metric in row:
                self._judge(row)
        self._board = None
        if hosts.is_main():
            for events in folder.path.glob("events.out.tfevents.*"):
                events.unlink()
            self._board = SummaryWriter(os.fspath(folder.path))
        self._shown = 0

    def add_validation(self, scores: dict[str, float]) -> None:
        self.rows[-1] |= scores
        self._judge(self.rows[-1])

    def _judge(self, row: dict[str, Any]) -> None:
        """The first of the rows with the best score is the best."""
        if self.best is None or self._sign * (row[self._metric] - self.best[self._metric]) > 0:
            self.best, self.since_best = row, 0
        else:
            self.since_best += 1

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
