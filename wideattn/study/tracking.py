"""Following runs as they train: their progress.json, and the log's scores and time left."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from wideattn.config.sweep import Run
from wideattn.data.metrics import METRICS
from wideattn.parallel import hosts
from wideattn.report.status import time_left
from wideattn.results import status
from wideattn.store import progress, storage
from wideattn.store.progress import Progress
from wideattn.store.run_folder import RunFolder
from wideattn.store.study_folder import StudyFolder
from wideattn.study.plan import Plan
from wideattn.system.console import console, say, warn

_WRITE_EVERY_SECONDS = 2
_IN_A_BUCKET_EVERY_SECONDS = 15
_FORECAST_EVERY_SECONDS = 1
_TELL_EVERY_SECONDS = 0.2


class News(NamedTuple):
    """The latest of a run in training."""

    run: Run
    progress: Progress
    note: str
    """Its latest loss and score."""
    validated: bool
    """Whether that score is new."""


Listener = Callable[[News], str]
"""It returns a note for the run's progress bar."""


class StudyTracker:
    """The state of one `compare`'s runs. It reads the folder once, and then keeps count."""

    def __init__(self, folder: StudyFolder, runs: Sequence[Run], whole: str) -> None:
        """`whole` is what the log calls the runs together, such as "the study"."""
        statuses = hosts.on_main(lambda: status.read(folder, runs))
        self._statuses = {one.run.name: one for one in statuses}
        self._whole, self._ended = whole, 0
        self._time_left, self._forecast_at = "", time.monotonic()

    def listen(self, news: News) -> str:
        self._update(news.run, state="running", step=news.progress.step, progress=news.progress)
        if news.validated or time.monotonic() - self._forecast_at > _FORECAST_EVERY_SECONDS:
            self._forecast()
        note = ", ".join(part for part in (news.note, self._time_left) if part)
        if news.validated and not console.is_terminal:  # which has the bar
            say(f"{news.run.name}: step {news.progress.step:,}, {note}")
        return note

    def ended(self, run: Run, outcome: str) -> None:
        if not self._statuses[run.name].finished:
            self._update(run, state="done")  # or failed, which leaves no work either
            self._forecast()
        self._ended += 1
        line = f"[{self._ended}/{len(self._statuses)}] {run.name}: {outcome}"
        say(f"{line}; {self._time_left}" if self._time_left else line)

    def _update(self, run: Run, **changes: Any) -> None:
        self._statuses[run.name] = replace(self._statuses[run.name], **changes)

    def _forecast(self) -> None:
        left = time_left(list(self._statuses.values()))
        self._time_left = f"{self._whole} has {left} left" if left else ""
        self._forecast_at = time.monotonic()


class RunTracker:
    def __init__(self, run: Run, plan: Plan, listen: Listener) -> None:
        self._planned, self._metric = plan[run], run.study.compare.metric
        self.progress = progress.begun(self._planned.spec.train.steps)
        self._run, self._listen = run, listen
        self._times: list[tuple[int, float]] = []  # of the first calls: before and after compiling
        self._rows_seen, self._told_at = 0, -math.inf
        self._score = self._note = ""

    def observe(self, step: int, rows: Sequence[dict[str, Any]]) -> str:
        """The training loop's `Observer`."""
        now, is_first_call = time.monotonic(), not self._times
        self._time(step, now)
        new, self._rows_seen = rows[self._rows_seen :], len(rows)
        validated = [row for row in new if f"validation_{self._metric}" in row]
        if validated:
            self.progress.validation = status.best_validation(rows, self._metric)
            latest = validated[-1][f"validation_{self._metric}"]
            self._score = f"validation {METRICS[self._metric].with_unit(latest)}"
        if validated or now - self._told_at > _TELL_EVERY_SECONDS:
            parts = [
                f"loss {rows[-1]['loss']:.3f}" if rows else "",
                self._score,
                self.progress.speed,
            ]
            note = ", ".join(part for part in parts if part)
            news = News(self._run, self.progress, note, bool(validated) and not is_first_call)
            self._note, self._told_at = self._listen(news), now
        return self._note

    def _time(self, step: int, now: float) -> None:
        self.progress.step = step
        if len(self._times) < 2:
            self._times.append((step, now))
        else:
            first_step, then = self._times[1]
            self.progress.step_seconds = (now - then) / (step - first_step)
            self.progress.speed = self._planned.speed(self.progress.step_seconds)

    def trained(self) -> None:
        """Spreads the whole time over the budget, to count the test and what patience has saved."""
        if self.progress.step_seconds:
            first_step, then = self._times[1]
            left = self.progress.steps - first_step
            self.progress.step_seconds = (time.monotonic() - then) / left
        self._listen(News(self._run, self.progress, "", validated=False))


@contextmanager
def published(folder: RunFolder, current: Progress) -> Iterator[None]:
    """Writes progress from a thread, so compiling is no silence and a slow disk delays no step.

    Enter it while the run is locked, and leave it after the result is written.
    """
    over, warned = threading.Event(), False
    pause = _WRITE_EVERY_SECONDS if storage.is_local(folder.path) else _IN_A_BUCKET_EVERY_SECONDS

    def write() -> None:
        nonlocal warned
        try:
            progress.write(folder, current)
        except Exception as error:  # a bucket's client has errors of its own
            if not warned:
                warn(f"{error} Training goes on, but `wideattn status` may not show it")
            warned = True

    def keep_writing() -> None:
        while not over.wait(pause):
            write()

    write()
    writer = threading.Thread(target=keep_writing, daemon=True)
    writer.start()
    try:
        yield
    finally:
        over.set()
        writer.join()
        current.ended = True
        write()
