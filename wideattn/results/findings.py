"""A study's finished runs, read from disk, tuned on validation and compared on test."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from wideattn.config.keys import Settings, show
from wideattn.config.schema import Study
from wideattn.config.shapes import Shape
from wideattn.config.sweep import TUNED, Run, as_typed, expand, shapes_at, untuned
from wideattn.data.metrics import METRICS, Metric
from wideattn.results import statistics, trials
from wideattn.results.entries import Comparison, Entry, Outcome, PerExample, compared
from wideattn.store import storage
from wideattn.store.provenance import edited_modules
from wideattn.store.scored import Scored
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError


@dataclass(frozen=True)
class Point:
    """The shapes at one point of the sweep, deepest first."""

    settings: Settings
    family: list[Shape]
    reference_shape: Shape
    entries: list[Entry]
    reference: Entry | None
    comparisons: list[Comparison]
    baselines: dict[str, PerExample]
    """The first ignores the input."""
    data: dict[str, Any]
    baseline_costs: dict[str, dict[str, Any]]
    """Of those that have been timed."""

    @property
    def floor(self) -> str:
        return next(iter(self.baselines))

    @property
    def best_baseline(self) -> tuple[str, PerExample]:
        sign = self.entries[0].sign
        return max(self.baselines.items(), key=lambda item: sign * item[1].mean())

    @property
    def has_labels(self) -> bool:
        return self.entries[0].best_on_validation.has_labels

    @property
    def scored(self) -> str:
        """A fingerprint of its held-out examples."""
        return self.data["scored"]

    def learned(self, entry: Entry) -> bool:
        return entry.beats(self.baselines[self.floor])

    @property
    def label(self) -> str:
        return ", ".join(f"{key} = {show(as_typed(key, v))}" for key, v in self.settings.items())


@dataclass(frozen=True)
class Findings:
    study: Study
    folder: str
    """Its name alone."""
    path: str
    """As it was given."""
    outcomes: list[Outcome]
    unfinished: list[str]
    left_out: list[str]
    """Runs in the folder that the study's shapes, seeds and sweep no longer list."""
    points: list[Point]
    """Those with a run that is done."""
    profile: pd.DataFrame | None
    trials: pd.DataFrame
    """Those of learning rates."""
    scored: Scored
    """What `evaluate` has added."""

    @property
    def argument(self) -> str:
        """Its folder, as a command takes it."""
        return StudyFolder(storage.path_of(self.path)).argument

    @property
    def metric(self) -> Metric:
        return METRICS[self.study.compare.metric]

    @property
    def entries(self) -> list[Entry]:
        return [entry for point in self.points for entry in point.entries]

    @property
    def edited_modules(self) -> list[str]:
        """The user's own modules that have changed since they trained a run."""
        models = {(one.run.model_name, str(one.record["code"])): one for one in self.outcomes}
        each = (edited_modules(one.run, one.record["code"]) for one in models.values())
        return sorted(set(itertools.chain(*each)))

    @property
    def rates_at_an_edge(self) -> Iterator[str]:
        """In words, each best rate that has no worse one on one side, so may not be the best."""
        grid = self.study.sweep.get(TUNED, [])
        trained = [entry.run for entry in self.entries if entry.facts["steps"]]
        tried = [(run.model_name, run.study.train.learning_rate, grid) for run in trained]
        if len(self.trials):
            searches = self.trials.groupby(["model", "width", "steps", "seed"], sort=False)
            tried = [
                (own.model.iloc[0], rate, list(own.learning_rate))
                for _, own in searches
                for rate in own.learning_rate[own.chosen]
            ]
        for name, rate, others in tried:
            if len(others) > 1 and rate in (min(others), max(others)):
                yield (
                    f"the best learning rate of {name}, {rate:g}, is at the edge of the grid, so "
                    f"try a {'lower' if rate == min(others) else 'higher'} one"
                )

    @cached_property
    def unlike(self) -> dict[str, dict[str, list[str]]]:
        """What the runs should share and do not: for each such thing, the runs by its value."""
        found: dict[str, dict[str, list[str]]] = {}
        for one in (outcome for outcome in self.outcomes if outcome.done):
            facts = [pair for code in one.record["code"] for pair in code.items()]
            if one.run.study.model.dtype == "auto":
                facts.append(("model.dtype", one.result["dtype"]))
            for name, value in dict.fromkeys(facts):
                found.setdefault(name, {}).setdefault(value, []).append(one.run.name)
        return {name: by_value for name, by_value in found.items() if len(by_value) > 1}

    def cost(
        self,
        entry: Entry,
        readout: str,
        column: str = "latency_ms",
        training: bool = False,
        length: int | None = None,
    ) -> float | None:
        """The cost of inference at batch 1, or of a training step, by default at `data.length`."""
        if self.profile is None:
            return None
        kind = "mode == 'training'" if training else "mode == 'inference' and batch == 1"
        rows = self.profile.query(f"{kind} and status == 'measured'")
        rows = rows[(rows.model == entry.run.model_name) & (rows.readout == readout)]
        rows = rows[rows.length == (length or entry.run.study.data.positions)]
        return float(rows[column].iloc[0]) if len(rows) else None

    def latency(self, entry: Entry, column: str = "latency_ms") -> float | None:
        """The latency at batch 1, with the fast readout if the model has it."""
        return self.cost(entry, "fast", column) or self.cost(entry, "full", column)

    def token_cost(self, entry: Entry, column: str = "latency_ms") -> float | None:
        """Of writing one token of one text, with a cache of `data.length`."""
        if self.profile is None:
            return None
        rows = self.profile.query("mode == 'decode' and batch == 1 and status == 'measured'")
        rows = rows[rows.model == entry.run.model_name]
        rows = rows[rows.length == entry.run.study.data.positions]
        return float(rows[column].iloc[0]) if len(rows) else None

    def typical_latency(self, entry: Entry) -> float | None:
        """The latency at the data's mean length if that was timed, as baselines are."""
        length = self.study.profile.typical_length
        fast, full = (self.cost(entry, readout, length=length) for readout in ("fast", "full"))
        return fast or full or self.latency(entry)

    def serving_ms(self, entry: Entry) -> float | None:
        """The time by which it is chosen: a language model's token, or any other's input."""
        writes = self.study.compare.metric == "bits_per_byte"
        return (self.token_cost(entry) if writes else None) or self.typical_latency(entry)

    def seconds(self, entry: Entry) -> float | None:
        """The time to train one run, from the profile's median step."""
        model = entry.run.study.model
        readout = "fast" if model.fast_readout and model.pool == "cls" else "full"
        step = self.cost(entry, readout, training=True) or self.cost(entry, "full", training=True)
        return step and step / 1000 * entry.mean_of("steps")


def finished(folder: StudyFolder, runs: list[Run]) -> list[Outcome]:
    found = []
    for run in runs:
        if result := (place := folder.run(run)).result():
            if run.study.train.learning_rate == "auto":
                run = run.changed(train={"learning_rate": place.study().train.learning_rate})
            found.append(Outcome(run, place, place.record(), result))
    return found


def read(folder: StudyFolder) -> Findings:
    findings = so_far(folder)
    if not findings.outcomes:
        raise UserError(
            f"No run that {folder.path / 'study.toml'} lists has finished; "
            "`wideattn compare` trains them."
        )
    return findings


def so_far(folder: StudyFolder) -> Findings:
    """The findings, even if no run has finished."""
    study = folder.study()
    runs = expand(study)
    outcomes = finished(folder, runs)
    folder.check_edits(one.run for one in outcomes)
    ended = {one.run.name for one in outcomes}
    unfinished = [run.name for run in runs if run.name not in ended]
    listed = {run.name for run in runs}
    left_out = [place.name for place in folder.started_runs() if place.name not in listed]

    by_point = (list(own) for _, own in itertools.groupby(outcomes, lambda o: untuned(o.run.point)))
    groups = [group for group in by_point if any(outcome.done for outcome in group)]
    families = (shapes_at(study, untuned(group[0].run.point)).family for group in groups)
    comparisons = max(sum(len(family) - 1 for family in families), 1)
    points = [_point(study, group, folder, comparisons) for group in groups]
    name, profile = storage.absolute(folder.path).name, folder.profile(study)
    tried = trials.table(folder, runs)
    scored = Scored(folder.path)
    runs_found = outcomes, unfinished, left_out
    return Findings(study, name, str(folder.path), *runs_found, points, profile, tried, scored)


def _point(study: Study, outcomes: list[Outcome], folder: StudyFolder, comparisons: int) -> Point:
    done = [one for one in outcomes if one.done]
    settings = untuned(done[0].run.point)
    there = shapes_at(study, settings)
    by_shape = ([one for one in outcomes if one.run.shape == shape] for shape in there.family)
    entries = [_tuned(own) for own in by_shape if any(one.done for one in own)]
    reference = next((entry for entry in entries if entry.shape == there.reference), None)

    data = done[0].record["data"]
    for other in done:
        if other.record["data"]["fingerprint"] != data["fingerprint"]:
            raise UserError(
                f"{done[0].run.name} and {other.run.name} in {folder.path} were trained on "
                "different data. Train the outdated runs afresh with --rerun."
            )
    baselines = _baselines(folder, done[0], study.compare.metric)

    floor, margin = next(iter(baselines.values())), study.compare.margin
    others = [
        compared(entry, reference, entry.beats(floor), margin, comparisons)
        for entry in entries
        if entry is not reference
    ]
    _, file = folder.baseline_files(data["fingerprint"], study.compare.metric)
    costs = storage.read_json(file) if file.exists() else {}
    return Point(
        settings, there.family, there.reference, entries, reference, others, baselines, data, costs
    )


def _baselines(folder: StudyFolder, outcome: Outcome, metric: str) -> dict[str, PerExample]:
    data = outcome.record["data"]
    file, _ = folder.baseline_files(data["fingerprint"], metric)
    if not file.exists() and outcome.has_labels:  # they are fitted while runs train
        table = outcome.predictions[["label"]].copy()
        table[statistics.COMMONEST] = np.argmax(data["by_class"]["train"])
    else:
        try:
            table = storage.read_csv(file, rows=data["examples"]["test"])
        except UserError as error:
            message = f"{error}. Delete it, and `compare` fits the baselines again."
            raise UserError(message) from None
    return {name: outcome.scores_in(table, name, metric) for name in table if name != "label"}


def _tuned(outcomes: list[Outcome]) -> Entry:
    """The best rate on validation. One at which more seeds fail cannot win by its survivors.

    In an unfinished study, some rates are a seed ahead. They meet on the seeds that all have tried.
    """
    by_rate: dict[Any, dict[int, Outcome]] = {}
    for outcome in outcomes:
        by_rate.setdefault(outcome.run.point.get(TUNED), {})[outcome.run.seed] = outcome
    candidates = [tried for tried in by_rate.values() if any(one.done for one in tried.values())]
    shared = set.intersection(*map(set, candidates))

    def rank(tried: dict[int, Outcome]) -> tuple[int, float]:
        done = [one for one in tried.values() if one.done]
        failures = len(tried) - len(done)
        return -failures, _entry([one for one in done if one.run.seed in shared] or done).merit

    return _entry([one for one in max(candidates, key=rank).values() if one.done])


def _entry(done: list[Outcome]) -> Entry:
    return Entry(done[0].run, {one.run.seed: one for one in done})
