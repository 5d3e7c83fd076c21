"""A finished run, a shape with all of its seeds, and the comparison of two shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from wideattn.config.shapes import Shape
from wideattn.config.sweep import Run
from wideattn.data.metrics import METRICS
from wideattn.results import statistics
from wideattn.results.statistics import Estimate, Scores
from wideattn.results.teachers import training_flops
from wideattn.store.run_folder import RunFolder

_EQUAL = 1.02  # costs within this factor count as equal

PerExample = Float[np.ndarray, " examples"]


@dataclass(frozen=True)
class Outcome:
    run: Run
    folder: RunFolder
    record: dict[str, Any]
    result: dict[str, Any]

    @property
    def done(self) -> bool:
        return self.result["status"] == "done"

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return self.folder.predictions()

    @property
    def has_labels(self) -> bool:
        """Whether an example has one label. Otherwise its row holds its mean scores."""
        return self.run.study.model.pool != "none"

    @cached_property
    def scores(self) -> PerExample:
        return self._scores(self.run.study.compare.metric)

    @property
    def correct(self) -> PerExample:
        return self._scores("accuracy")

    def _scores(self, metric: str) -> PerExample:
        return self.scores_in(self.predictions, "prediction" if self.has_labels else metric, metric)

    def scores_in(self, table: pd.DataFrame, column: str, metric: str) -> PerExample:
        """The scores of a column of this run's predictions, or of its baselines'."""
        if not self.has_labels:
            return table[column].to_numpy()
        return statistics.of_predictions(table.label.to_numpy(), table[column].to_numpy(), metric)


@dataclass(frozen=True)
class Entry:
    """One shape at one sweep point, at the learning rate chosen for it."""

    run: Run
    """Stands for all of its seeds."""
    seeds: dict[int, Outcome]
    """Those that are done."""

    @property
    def shape(self) -> Shape:
        return self.run.shape

    @property
    def label(self) -> str:
        """The shape, with its width if that was chosen for it."""
        study = self.run.study
        width = f" of width {study.model.width:,}" if study.has_equal_weights else ""
        return f"{self.shape}{width}"

    def scores(self, seeds: Sequence[int] | None = None) -> Scores:
        return np.stack([self.seeds[seed].scores for seed in seeds or self.seeds])

    @cached_property
    def test(self) -> Estimate:
        return self.estimate(self.scores())

    @property
    def stands_alone(self) -> bool:
        """A reshaped model of one seed is the very model that will be used, and no sample."""
        return self.run.study.train.heals and len(self.seeds) == 1

    def estimate(self, scores: Scores, comparisons: int = 1) -> Estimate:
        """Of its own scores, or of their differences from another's."""
        over = statistics.over_examples if self.stands_alone else statistics.estimate
        return over(scores, comparisons).of_answers(self.answers, comparisons)

    @cached_property
    def answers(self) -> list[int]:
        """A classifier's test examples, counted in groups that its metric weighs alike."""
        if not (one := self.best_on_validation).has_labels:
            return []
        if self.run.study.compare.metric == "balanced_accuracy":
            return one.predictions.label.value_counts().tolist()
        return [len(one.predictions)]

    @property
    def sign(self) -> int:
        return METRICS[self.run.study.compare.metric].sign

    @property
    def merit(self) -> float:
        """The validation score, with the sign that makes more of it better."""
        return self.sign * float(self.mean_of(f"validation_{self.run.study.compare.metric}"))

    @property
    def best_on_validation(self) -> Outcome:
        name = f"validation_{self.run.study.compare.metric}"
        return max(self.seeds.values(), key=lambda one: self.sign * one.result[name])

    def mean_of(self, name: str) -> Any:
        """The mean over the seeds of a number or a list in result.json."""
        return np.mean([one.result[name] for one in self.seeds.values()], 0)

    @property
    def facts(self) -> dict[str, Any]:
        """The result of one seed, for what all seeds share."""
        return next(iter(self.seeds.values())).result

    @property
    def training_tflops(self) -> float:
        return float(np.mean([training_flops(one.result) for one in self.seeds.values()])) / 1e12

    @property
    def costs(self) -> dict[str, float]:
        """What one of its runs had. Tokens include padding."""
        study = self.run.study
        tokens = self.mean_of("steps") * study.train.batch * study.data.positions
        return {
            "weights": self.facts["parameters"],
            "FLOPs": self.training_tflops,
            "tokens": tokens,
        }

    def beats(self, baseline: PerExample) -> bool:
        return statistics.beats(self.sign * self.scores(), self.sign * baseline)

    def trails(self, baseline: PerExample) -> bool:
        return statistics.beats(-self.sign * self.scores(), -self.sign * baseline)

    def minus(self, other: "Entry") -> Scores | None:
        """The differences in score, paired by seed."""
        shared = [seed for seed in self.seeds if seed in other.seeds]
        return self.scores(shared) - other.scores(shared) if shared else None


class Comparison(NamedTuple):
    entry: Entry
    difference: Estimate
    seeds: int
    verdict: str
    other: Entry | None
    """What it is compared with."""

    @property
    def steps(self) -> tuple[int, int | None]:
        """Those that each of the two took, as the mean over its seeds."""
        other = round(self.other.mean_of("steps")) if self.other else None
        return round(self.entry.mean_of("steps")), other

    @property
    def ratios(self) -> dict[str, float]:
        """Its weights, FLOPs and tokens, over the other's."""
        others = self.other.costs if self.other else {}
        return {name: own / (others.get(name) or np.nan) for name, own in self.entry.costs.items()}

    @property
    def advantages(self) -> list[str]:
        """What the winner had more of, if one of the two has won."""
        side = {"better": 1, "worse": -1}.get(self.verdict, 0)
        return [name for name, ratio in self.ratios.items() if ratio**side > _EQUAL]


def compared(
    entry: Entry, other: Entry | None, learned: bool, margin: float, comparisons: int
) -> Comparison:
    """`entry` minus `other`, as one of so many comparisons."""
    paired = entry.minus(other) if other else None
    nothing = Estimate(np.nan, np.nan, np.nan)
    difference = nothing if paired is None else entry.estimate(paired, comparisons)
    gain = difference._replace(mean=entry.sign * difference.mean)
    verdict = statistics.verdict(gain, margin, learned)
    return Comparison(entry, difference, 0 if paired is None else len(paired), verdict, other)
