"""A run's metrics: a row a step in metrics.jsonl, and the same for TensorBoard."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from wideattn.data.metrics import METRICS
from wideattn.parallel import hosts
from wideattn.store.run_folder import RunFolder
from wideattn.system.console import warn
from wideattn.system.errors import Diverged, UserError, WriteFailed

OnMetrics = Callable[[dict[str, Any]], object]


class History:
    """A run's rows. They are written before each checkpoint, and cut back to it on resuming."""

    def __init__(
        self,
        folder: RunFolder,
        step: int,
        metric: str,
        on_metrics: OnMetrics | None = None,
        start: dict[str, Any] | None = None,
    ) -> None:
        """`start` is a row for step 0, if the weights there are worth keeping."""
        self._folder, self._metric = folder, f"validation_{metric}"
        self._sign = METRICS[metric].sign
        self.rows: list[dict[str, Any]] = hosts.on_main(lambda: folder.metrics()[:step])
        if len(self.rows) < step:
            raise UserError(
                f"{folder.metrics_file} ends before step {step}, where the checkpoint is. "
                f"Train the run afresh with --rerun {folder.name}"
            )
        self.best = start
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


class TensorBoard:
    """A writer that never stops training. A SummaryWriter would block after one failed flush."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._writer: EventsWriter | None = None
        self._written = 0
        self._warned = False

    def write(self, rows: list[dict[str, Any]]) -> None:
        """Takes all rows so far, and writes the new ones. After a failure it starts again."""
        try:
            if self._writer is None:
                for events in self._folder.glob("events.out.tfevents.*"):
                    events.unlink()
                self._writer, self._written = EventsWriter(os.fspath(self._folder / "events")), 0
            for row in rows[self._written :]:
                self._writer.write_event(_event(row))
            self._writer.flush()
            self._written = len(rows)
        except Exception as error:  # a bucket's client has error classes of its own
            if not self._warned:
                warn(f"cannot write TensorBoard's file in {self._folder} ({error}); training on")
            self._warned = True
            self.close()

    def close(self) -> None:
        if self._writer:
            with suppress(Exception):  # every write has been flushed, or warned of
                self._writer.close()
        self._writer = None


def _event(row: dict[str, Any]) -> Event:
    values = [Summary.Value(tag=name, simple_value=row[name]) for name in row if name != "step"]
    return Event(wall_time=time.time(), step=row["step"], summary=Summary(value=values))
