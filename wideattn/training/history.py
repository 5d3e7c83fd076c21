"""A run's metrics: a row a step in metrics.jsonl, and the same for TensorBoard."""

from collections.abc import Callable
from typing import Any

from wideattn.data.metrics import METRICS
from wideattn.parallel import hosts
from wideattn.store.run_folder import RunFolder
from wideattn.system.console import warn
from wideattn.system.errors import Diverged, UserError, WriteFailed
from wideattn.training.tensorboard import TensorBoard

OnMetrics = Callable[[dict[str, Any]], object]


class History:
    """A run's rows. They are written before each checkpoint, and cut back to it on resuming."""

    def __init__(
        self, folder: RunFolder, step: int, metric: str, on_metrics: OnMetrics | None = None
    ) -> None:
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
        self._board = TensorBoard(folder.path)
        self._on_metrics, self._announced = on_metrics, len(self.rows)

    def add_validation(self, scores: dict[str, float]) -> None:
        self.rows[-1] |= scores
        # After a stop in the middle of a validation, its row is announced again.
        self._announced = min(self._announced, len(self.rows) - 1)
        self._judge(self.rows[-1])

    def _judge(self, row: dict[str, Any]) -> None:
        """The first of the rows with the best score is the best."""
        if self.best is None or self._sign * (row[self._metric] - self.best[self._metric]) > 0:
            self.best, self.since_best = row, 0
        else:
            self.since_best += 1

    def announce(self) -> None:
        """Hands the new rows to `on_metrics`, once they have their validation scores."""
        new, self._announced = self.rows[self._announced :], len(self.rows)
        if self._on_metrics is not None and hosts.is_main():
            for row in new:
                self._on_metrics(dict(row))

    def write(self) -> None:
        """A checkpoint needs its rows, so a failure here is an error."""
        if hosts.is_main():
            self._folder.write_metrics(self.rows)
            self._board.write(self.rows)

    def try_to_write(self) -> None:
        """Writes the rows if it can. Between checkpoints they are only for watching."""
        try:
            self.write()
        except WriteFailed as error:
            warn(f"{error} Training goes on until the next checkpoint")

    def __enter__(self) -> "History":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        if kind is Diverged:  # every other ending has saved, or goes back to a checkpoint
            self.try_to_write()
        self._board.close()
