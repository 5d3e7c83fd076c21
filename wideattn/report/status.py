"""A study's status in words: in full for `wideattn status`, and in a line for a log."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any, get_args

import pandas as pd

from wideattn.config.sweep import expand
from wideattn.data.metrics import METRICS, Metric
from wideattn.report.render.document import Block, Bullets, Paragraph, Table, counted
from wideattn.results import status
from wideattn.results.status import RunStatus, State
from wideattn.store.study_folder import StudyFolder


def describe(folder: StudyFolder) -> list[Block]:
    study = folder.study()
    statuses, metric = status.read(folder, expand(study)), METRICS[study.compare.metric]
    blocks: list[Block] = [_by_run(statuses, metric)]
    if any(one.state == "done" for one in statuses):
        blocks.append(_by_shape(statuses, metric))
    if failed := [f"{one.run.name}: {one.reason}" for one in statuses if one.state == "failed"]:
        blocks.append(Bullets(failed))
    return [
        *blocks,
        Paragraph(f"{study.name}: {tally(statuses)}.", strong=True),
        Paragraph(_outlook(folder, statuses)),
    ]


def tally(statuses: Sequence[RunStatus]) -> str:
    counts = Counter(one.state for one in statuses)
    parts = ", ".join(f"{counts[state]} {state}" for state in get_args(State))
    return f"{counted(len(statuses), 'run')}, {parts}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{hours / 24:,.1f} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def time_left(statuses: Sequence[RunStatus]) -> str:
    """Such as "about 5 min", if as many runs go on training side by side as do now."""
    each = status.seconds_left(statuses)
    if not (known := list(filter(None, each))):
        return ""
    workers = max(sum(one.state == "running" for one in statuses), 1)
    seconds = max(sum(known) / workers, *known)
    return f"{'at least' if None in each else 'about'} {duration(seconds)}"


def _outlook(folder: StudyFolder, statuses: Sequence[RunStatus]) -> str:
    if all(one.finished for one in statuses):
        report = folder.path / "report.html"
        if report.exists():
            return f"Training is over. Report: {report}"
        return "Training is over. `wideattn compare` ends by profiling and writing the report."
    left = f"Time left: {time_left(statuses) or 'unknown, until more runs have been timed'}."
    if any(one.state == "running" for one in statuses):
        return left
    if trials := status.live_trials(folder):
        each = (f"{name} is at step {one.step:,} of {one.steps:,}" for name, one in trials.items())
        return f"Learning rates are being tried first: {'; '.join(each)}."
    return f"{left} No run is training now; the study's `wideattn compare` command goes on with it."


def _by_run(statuses: Sequence[RunStatus], metric: Metric) -> Table:
    rows = []
    for one, seconds in zip(statuses, status.seconds_left(statuses), strict=True):
        row: dict[str, Any] = {"run": one.run.name, "state": one.state, "step": ""}
        if one.state in ("done", "running", "stopped"):
            steps = one.progress.steps if one.progress else None
            row["step"] = f"{one.step:,} of {steps:,}" if steps else f"{one.step:,}"
        row["validation"] = _mean([one.validation], metric)
        row["test"] = _mean([one.test], metric)
        if one.progress and one.progress.speed:
            row["speed"] = one.progress.speed
        row["time left"] = duration(seconds) if seconds else ""
        rows.append(row)
    caption = f"Scores are {metric.axis}. That on validation is the best so far."
    return Table("runs", pd.DataFrame(rows).fillna(""), caption)


def _by_shape(statuses: Sequence[RunStatus], metric: Metric) -> Table:
    groups: dict[str, list[RunStatus]] = {}
    for one in statuses:
        groups.setdefault(one.run.name.rpartition("-seed")[0], []).append(one)
    rows = []
    for name, seeds in groups.items():
        done = [one for one in seeds if one.state == "done"]
        rows.append(
            {
                "shape": name,
                "seeds done": f"{len(done)} of {len(seeds)}",
                "validation": _mean([one.validation for one in done], metric),
                "test": _mean([one.test for one in done], metric),
            }
        )
    caption = "Means over the seeds done. `wideattn report` pairs them by seed, with intervals."
    return Table("shapes", pd.DataFrame(rows), caption)


def _mean(scores: Sequence[float | None], metric: Metric) -> str:
    known = [score for score in scores if score is not None]
    return metric.number(fmean(known)) if known else ""
