"""Intervals that cover both seed and test-set noise, and the verdicts drawn from them."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import optimize, stats

from wideattn.data.metrics import example_scores

ALPHA = 0.05
_BINS = 15
COMMONEST = "commonest label"
STRONG = "word and character TF-IDF"

Scores = Float[np.ndarray, "seeds examples"]


class Estimate(NamedTuple):
    mean: float
    seed_part: float
    """The half-width if test examples were unlimited. NaN with one seed."""
    example_part: float
    """The half-width that the examples' spread gives if seeds were unlimited."""
    least: float = 0
    """The half-width below which so few examples show nothing, however well they agree."""

    @property
    def half_width(self) -> float:
        return float(np.maximum(math.hypot(self.seed_part, self.example_part), self.least))

    @property
    def low(self) -> float:
        return self.mean - self.half_width

    @property
    def high(self) -> float:
        return self.mean + self.half_width

    def of_answers(self, counts: Sequence[int], comparisons: float = 1) -> "Estimate":
        """For answers that are right or wrong. `counts` are those of groups that weigh alike."""
        return self._replace(least=_unseen(np.array(counts), comparisons)) if counts else self


def _unseen(counts: Int[np.ndarray, " groups"], comparisons: float) -> float:
    """The largest mean share of differing answers that so many examples may all miss by luck.

    They miss with a chance of the product of agreement ** count. At a given chance, the mean
    agreement is lowest if each group's is in proportion to its count, as far as 1 allows.
    """
    log_chance = math.log(ALPHA / comparisons / 2)

    def log_agreement(shift: float) -> Float[np.ndarray, " groups"]:
        return np.minimum(np.log(counts) + shift, 0)

    lowest = 2 * log_chance - math.log(counts.max())
    shift = optimize.brentq(lambda one: counts @ log_agreement(one) - log_chance, lowest, 0)
    return float(1 - np.exp(log_agreement(shift)).mean())


@cache
def quantile(comparisons: float, degrees_of_freedom: float = math.inf) -> float:
    """Student's, or by default the normal one, for a 95% interval with Bonferroni's correction."""
    return float(stats.t.ppf(1 - ALPHA / comparisons / 2, degrees_of_freedom))


def estimate(scores: Scores, comparisons: float = 1) -> Estimate:
    """The mean of per-example scores, or of their paired differences, with a 95% interval.

    Seeds and examples are crossed random effects. Their interaction is in the variance of the
    row means and of the column means, so it is taken out of the second.
    """
    seeds, examples = scores.shape
    mean = float(scores.mean())
    if seeds < 2 or examples < 2:
        return Estimate(mean, math.nan, math.nan)
    by_seed, by_example = scores.mean(1), scores.mean(0)
    residuals = scores - by_seed[:, None] - by_example + mean
    both = (residuals**2).sum() / ((seeds - 1) * (examples - 1) * seeds * examples)
    return Estimate(
        mean,
        quantile(comparisons, seeds - 1) * math.sqrt(by_seed.var(ddof=1) / seeds),
        quantile(comparisons) * math.sqrt(max(by_example.var(ddof=1) / examples - both, 0)),
    )


def over_examples(scores: Scores, comparisons: float = 1) -> Estimate:
    """The mean for these very models, whose interval covers only the choice of examples."""
    each = scores.mean(0)
    if len(each) < 2:
        return Estimate(float(each.mean()), math.nan, math.nan)
    error = each.std(ddof=1) / math.sqrt(len(each))
    return Estimate(float(each.mean()), 0, quantile(comparisons, len(each) - 1) * error)


def of_predictions(
    labels: Int[np.ndarray, " examples"], predictions: Int[np.ndarray, " examples"], metric: str
) -> Float[np.ndarray, " examples"]:
    """A score for each example, whose mean is the metric and whose spread is its noise."""
    scores = example_scores(labels, predictions, metric)
    return scores if metric == "accuracy" else within_classes(scores, labels)


def within_classes(
    scores: Float[np.ndarray, " examples"], labels: Int[np.ndarray, " examples"]
) -> Float[np.ndarray, " examples"]:
    """The same mean, with only the spread inside each class.

    A balanced metric fixes each class's share, so differences between classes are no noise.
    """
    sizes = np.bincount(labels)[labels]
    means = np.bincount(labels, scores)[labels] / sizes
    # A class of one shows no spread of its own, so it keeps all of its distance from the rest.
    unbiased = (scores - means) * np.sqrt(sizes / np.maximum(sizes - 1, 1))
    deviations = np.where(sizes > 1, unbiased, scores - scores.mean())
    return scores.mean() + deviations - deviations.mean()


def beats(scores: Scores, baseline: Float[np.ndarray, " examples"]) -> bool:
    """Whether these very runs score above a baseline by more than test-set noise."""
    gain = scores.mean(0) - baseline
    return len(gain) > 1 and gain.mean() > quantile(1) * stats.sem(gain)


def verdict(difference: Estimate, margin: float, learned: bool = True) -> str:
    """The verdict. Without an interval every comparison is false, which leaves "inconclusive"."""
    low, high = difference.low, difference.high
    if not learned:
        return "not-learned"
    if -margin <= low and high <= margin:
        return "equivalent"
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "no-worse" if low >= -margin else "inconclusive"


def calibration_error(chances: Float[np.ndarray, " n"], right: Bool[np.ndarray, " n"]) -> float:
    """The expected calibration error: the mean gap to the accuracy, in bins of equal width."""
    bins = np.minimum((chances * _BINS).astype(int), _BINS - 1)
    return float(abs(np.bincount(bins, right - chances)).sum() / len(chances))
