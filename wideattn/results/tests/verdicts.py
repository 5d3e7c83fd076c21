"""Each contender against its group's first, on every test, at a 5% chance of any false finding."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wideattn.data.metrics import METRICS, Metric
from wideattn.results import statistics
from wideattn.results.findings import Findings
from wideattn.results.statistics import Estimate, Scores
from wideattn.results.tests.measures import COPYING, BySeed, Contender, Measure, groups_of, measures

_METRICS = METRICS | {COPYING: Metric("nats a token saved", 1, 1, 3, "nats", "nat")}
DIFFERENT = ("better", "worse")


class Row(NamedTuple):
    measure: Measure
    contender: Contender
    score: Estimate
    difference: Estimate | None = None
    """From the reference, which itself has none."""
    seeds: int = 0
    verdict: str | None = None

    @property
    def reference(self) -> Contender:
        return self.measure.group.contenders[0]

    @property
    def metric(self) -> Metric:
        return _METRICS[self.measure.metric]


def of_study(findings: Findings) -> list[Row]:
    if not findings.points:
        return []
    return judged(measures(groups_of(findings), findings.scored))


def judged(every: Sequence[Measure]) -> list[Row]:
    """The 5% is shared equally. A folder gives half its share to its sum, and half to its parts."""
    whole = max(sum(len(one.scores) - 1 for one in every if not one.family), 1)
    parts = Counter((one.group.label, one.family) for one in every)
    rows: list[Row] = []
    for one in every:
        share = 2 * parts[one.group.label, one.family] if one.family else 1
        rows += _rows(one, whole * (2 if one.paradigms else share))
    return rows


def _rows(measure: Measure, comparisons: int) -> Iterator[Row]:
    reference, sign = measure.group.contenders[0], _METRICS[measure.metric].sign
    theirs, learned = measure.scores.get(reference.name, {}), beats_chance(measure)
    for contender in measure.group.contenders:
        if not (own := measure.scores.get(contender.name)):
            continue
        row = Row(measure, contender, _estimate(np.stack(list(own.values())), None in own))
        if contender is reference or (paired := _minus(own, theirs)) is None:
            yield row._replace(seeds=len(own))
            continue
        difference = _estimate(paired, None in own and None in theirs, comparisons)
        gain = difference._replace(mean=sign * difference.mean)
        verdict = statistics.verdict(gain, measure.margin, learned)
        yield row._replace(difference=difference, seeds=len(paired), verdict=verdict)


def beats_chance(measure: Measure) -> bool:
    """Whether any contender does on these very items, which for a folder are all of its own."""
    if measure.chance is None:
        return True

    def gains(name: str) -> Iterator[np.ndarray]:
        for one in measure.paradigms or [measure]:
            yield np.mean(list(one.scores[name].values()), 0) - one.chance

    each = [np.concatenate(list(gains(name)))[None] for name in measure.scores]
    return any(statistics.over_examples(gain, len(each)).low > 0 for gain in each)


def _minus(own: BySeed, theirs: BySeed) -> Scores | None:
    """Paired by seed. A model that stands for itself meets every seed of the other."""
    pairs = [(a, b) for a in own for b in theirs if a == b or None in (a, b)]
    return np.stack([own[a] - theirs[b] for a, b in pairs]) if pairs else None


def _estimate(scores: Scores, stands_alone: bool, comparisons: int = 1) -> Estimate:
    of_items = statistics.over_examples(scores, comparisons)
    if stands_alone:
        return of_items
    # Counts of right answers can tie over a few seeds by luck, and a folder has few paradigms.
    of_both = statistics.estimate(scores, comparisons)
    return of_items if of_items.half_width > of_both.half_width else of_both


def against_the_loss(findings: Findings) -> Iterator[str]:
    """In words, each difference that a test shows and the study's own score does not."""
    verdicts = {id(one.entry): one.verdict for p in findings.points for one in p.comparisons}
    for row in of_study(findings):
        if row.verdict in DIFFERENT and verdicts.get(id(row.contender.entry)) != row.verdict:
            where = f" with {row.measure.group.label}" if row.measure.group.label else ""
            relation = f"{row.contender.name} is {row.verdict} than {row.reference.name}"
            yield f"{relation} on {row.measure.test}{where}"
