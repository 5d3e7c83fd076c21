"""The numbers behind a report, unrounded."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from wideattn.config.sweep import Run, as_columns
from wideattn.data.metrics import OF_CLASSES
from wideattn.results import statistics
from wideattn.results.effects import effects
from wideattn.results.entries import Comparison, Outcome
from wideattn.results.findings import Findings
from wideattn.results.teachers import training_flops
from wideattn.store.study_folder import StudyFolder

_OF_A_RESULT = (
    *("status", "parameters", "validation_accuracy", "test_accuracy", "test_examples"),
    *("validation_balanced_accuracy", "test_balanced_accuracy", "test_loss", "best_step"),
    *("kernel", "reason"),
)


def _names(run: Run) -> dict[str, Any]:
    study = run.study
    return {"task": study.data.task, "attention": study.model.attention, "shape": str(run.shape)}


def size_of(outcome: Outcome) -> dict[str, Any]:
    """A run's width and layers, and once it is done the tokens and FLOPs that it trained on."""
    study, result = outcome.run.study, outcome.result
    found = {"width": study.model.width, "layers": outcome.run.shape.layers}
    if not outcome.done:
        return found | {"tokens": np.nan, "flops": np.nan}
    tokens = result["steps"] * study.train.batch * study.data.positions
    return found | {"tokens": tokens, "flops": training_flops(result)}


def results(outcomes: list[Outcome]) -> pd.DataFrame:
    in_bits = any(one.run.study.compare.metric == "bits_per_byte" for one in outcomes)
    bits = ("validation_bits_per_byte", "test_bits_per_byte", "validation_loss") if in_bits else ()
    columns = (*_OF_A_RESULT, *bits)
    rows = [
        {"run": one.run.name, **_names(one.run), "seed": one.run.seed}
        | {column: one.result.get(column) for column in columns}
        | size_of(one)
        | as_columns(one.run.point)
        for one in outcomes
    ]
    fractions = dict.fromkeys(
        [name for name in columns if name.endswith(("accuracy", "loss", "byte"))], float
    )
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["run", *_OF_A_RESULT])
    whole = [name for name in ("test_examples", "best_step", "tokens") if name in table]
    return table.astype(fractions | dict.fromkeys(whole, "Int64"))


def comparison(findings: Findings) -> pd.DataFrame:
    pairs = [(one, str(p.reference_shape)) for p in findings.points for one in p.comparisons]
    return _differences(findings, pairs)


def from_control(findings: Findings) -> pd.DataFrame:
    return _differences(findings, [(e.comparison, e.control.label) for e in effects(findings)])


def _differences(findings: Findings, pairs: list[tuple[Comparison, str]]) -> pd.DataFrame:
    """A row a comparison, which comes with the name of what it is against."""
    rows = [difference_row(one, reference) for one, reference in pairs]
    return pd.DataFrame(rows, columns=difference_columns(findings.study.grid))


def difference_columns(swept: Iterable[str]) -> list[str]:
    judged = ["difference", "low", "high", "verdict", "reference", "seeds"]
    costs = ["steps", "reference_steps", "weights_ratio", "flops_ratio", "tokens_ratio"]
    return ["task", "attention", "shape", "metric", *swept, *judged, *costs]


def difference_row(one: Comparison, reference: str) -> dict[str, Any]:
    return (
        _names(one.entry.run)
        | {"metric": one.entry.run.study.compare.metric}
        | one.entry.run.point
        | {
            "difference": one.difference.mean,
            "low": one.difference.low,
            "high": one.difference.high,
            "verdict": one.verdict,
            "reference": reference,
            "seeds": one.seeds,
            "steps": one.steps[0],
            "reference_steps": one.steps[1],
        }
        | {f"{name.lower()}_ratio": ratio for name, ratio in one.ratios.items()}
    )


def scores(findings: Findings) -> pd.DataFrame:
    """A row a shape or baseline, at each point of the sweep: what the figures draw."""
    rows, metric = [], findings.study.compare.metric
    for point in findings.points:
        for entry in point.entries:
            test = entry.test
            low, high = np.clip([test.low, test.high], 0, 1 if metric in OF_CLASSES else None)
            rows.append(
                as_columns(entry.run.point)
                | {"shape": str(entry.shape), "metric": metric, "seeds": len(entry.seeds)}
                | {"score": test.mean, "low": low, "high": high}
                | {"width": entry.run.study.model.width, "parameters": entry.facts["parameters"]}
                | {"training_tflops": entry.training_tflops, "training_s": findings.seconds(entry)}
            )
        rows += [
            as_columns(point.settings)
            | {"baseline": name, "metric": metric, "score": each.mean()}
            | {
                key: point.baseline_costs.get(name, {}).get(key)
                for key in ("latency_ms", "size_mb")
            }
            for name, each in point.baselines.items()
        ]
    return pd.DataFrame(rows).convert_dtypes()


def curves(folder: StudyFolder, runs: list[Run]) -> pd.DataFrame:
    """A row a run and step. The columns after `step` are whatever the runs logged."""
    tables = []
    for run in runs:
        if rows := folder.run(run).metrics():
            names = {"run": run.name, "shape": str(run.shape), "seed": run.seed} | run.point
            tables.append(pd.DataFrame([names | row for row in rows]))
    swept = dict.fromkeys(key for run in runs for key in run.point)
    first = ["run", "shape", "seed", *swept, "step", "loss"]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return table.reindex(columns=[*first, *(name for name in table if name not in first)])


class Measured(NamedTuple):
    name: str
    when: str
    """Either "initial" or "trained"."""
    by_layer: dict[str, Any]
    """The correlation and the rank."""


def correlations(findings: Findings) -> list[Measured]:
    """Means over the seeds."""
    found = []
    for point in findings.points:
        for entry in point.entries:
            name = ", ".join(filter(None, [str(entry.shape), point.label]))
            results = [one.result for one in entry.seeds.values() if one.result["likeness"]]
            if not results:
                continue
            for when in ("initial", "trained"):
                seeds = [result["likeness"][when] for result in results]
                means = {key: np.mean([seed[key] for seed in seeds], 0) for key in seeds[0]}
                found.append(Measured(name, when, means))
    return found


def similarity(findings: Findings) -> pd.DataFrame:
    return pd.DataFrame(
        {"model": name, "weights": when, "layer": layer, "correlation": correlation, "rank": rank}
        for name, when, by_layer in correlations(findings)
        for layer, (correlation, rank) in enumerate(zip(*by_layer.values(), strict=True))
    ).round(4)


def by_position(outcomes: list[Outcome]) -> pd.DataFrame:
    return pd.DataFrame(
        {"run": one.run.name, "shape": str(one.run.shape), "seed": one.run.seed}
        | one.run.point
        | {"position": position, "accuracy": accuracy}
        for one in outcomes
        for position, accuracy in enumerate(one.result.get("test_accuracy_by_position", ()), 1)
    )


def by_depth(findings: Findings) -> pd.DataFrame:
    """A row a shape and value of the examples' depth, such as the number of hops."""
    rows = []
    for point in findings.points:
        for entry in point.entries:
            facts = entry.best_on_validation.predictions
            if "depth" not in facts or facts.depth.nunique() < 2:
                continue
            correct = np.stack([one.correct for one in entry.seeds.values()])
            for depth in sorted(facts.depth.unique()):
                there = correct[:, facts.depth.to_numpy() == depth]
                found = statistics.estimate(there)
                if entry.answers:
                    found = found.of_answers([there.shape[1]])
                low, high = np.clip([found.low, found.high], 0, 1)
                own = {"shape": str(entry.shape), "depth": depth, "accuracy": found.mean}
                rows.append(point.settings | own | {"low": low, "high": high})
    return pd.DataFrame(rows)
