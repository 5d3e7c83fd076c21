"""Where each of a study's runs stands. It only reads, so it is safe beside a running study."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from wideattn.config.order import shared_steps
from wideattn.config.sweep import Run
from wideattn.data.metrics import METRICS
from wideattn.store import progress
from wideattn.store.progress import Progress
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError

State = Literal["done", "running", "stopped", "failed", "left"]
_READERS = 16  # each look into a bucket waits for the network


@dataclass(frozen=True)
class RunStatus:
    run: Run
    state: State
    step: int = 0
    """For a stopped run, that of the checkpoint from which it will go on."""
    validation: float | None = None
    """The best score so far."""
    test: float | None = None
    reason: str | None = None
    """Why it failed."""
    progress: Progress | None = None
    shared_steps: int = 0
    """Those that it takes over from a shorter run."""

    @property
    def finished(self) -> bool:
        return self.state in ("done", "failed")


def read(folder: StudyFolder, runs: Sequence[Run]) -> list[RunStatus]:
    with ThreadPoolExecutor(_READERS) as pool:
        statuses, shared = pool.map(partial(of_run, folder), runs), shared_steps(runs)
        return [replace(one, shared_steps=shared[one.run.name]) for one in statuses]


def live_trials(folder: StudyFolder) -> dict[str, Progress]:
    """By name, the trials of learning rates that are training now."""
    latest = {trial.name: progress.read(trial) for trial in folder.started_trials()}
    return {name: one for name, one in latest.items() if one and one.is_live}


def of_run(folder: StudyFolder, run: Run) -> RunStatus:
    """A run with a damaged file counts as failed, so that it hides no other."""
    try:
        return _of_run(folder, run)
    except UserError as error:
        reason = f"{error}; --rerun {run.name} trains it afresh"
        return RunStatus(run, "failed", reason=reason)


def _of_run(folder: StudyFolder, run: Run) -> RunStatus:
    place, metric = folder.run(run), run.study.compare.metric
    # In this order: a run writes its result and then says that it has ended.
    latest = progress.read(place)
    is_live = latest is not None and latest.is_live
    result = place.result()

    status = partial(RunStatus, run, progress=latest)
    if result and result["status"] == "done":
        scores = result.get(f"validation_{metric}"), result.get(f"test_{metric}")
        return status("done", result["steps"], *scores)
    if result:
        return status("failed", reason=result["reason"])
    if latest and is_live:
        return status("running", latest.step, latest.validation)
    if place.started:
        step = place.saved_step()
        return status("stopped", step, best_validation(place.metrics()[:step], metric))
    return status("left")


def best_validation(rows: Sequence[dict[str, Any]], metric: str) -> float | None:
    scores = [row[f"validation_{metric}"] for row in rows if f"validation_{metric}" in row]
    return max(scores, key=lambda score: METRICS[metric].sign * score, default=None)


def seconds_left(statuses: Sequence[RunStatus]) -> list[float | None]:
    """Each run's, at its model's speed. FLOPs say too little of a model not yet timed."""
    timed = [(one.progress, one.run.model_name) for one in statuses if one.progress]
    timed.sort(key=lambda pair: (pair[0].ended, pair[0].written))  # only those know of patience
    latest = {model: pace for pace, model in timed if pace.step_seconds and pace.steps}

    def of_one(status: RunStatus) -> float | None:
        if status.finished:
            return 0.0
        if not (pace := latest.get(status.run.model_name)) or not pace.step_seconds:
            return None
        return pace.step_seconds * (pace.steps - max(status.step, status.shared_steps))

    return list(map(of_one, statuses))
