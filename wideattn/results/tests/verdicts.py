"""Each contender against its group's first, on every test, at a 5% chance of any false finding."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wideattn.data.metrics import METRICS, Metric
from wideattn.results import statistics
from wideattn.results.entries import Comparison
from wideattn.results.findings import Findings
from wideattn.results.statistics import Estimate, Scores
from wideattn.results.tests.measures import COPYING, BySeed, Contender, Measure, groups_of, measures
from wideattn.system.console import some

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
    def comparison(self) -> Comparison | None:
        """For a study's shape, which also knows what each of the two cost."""
        if not (entry := self.contender.entry):
            return None
        difference = self.difference or Estimate(math.nan, math.nan, math.nan)
        return Comparison(entry, difference, self.seeds, self.verdict or "", self.reference.entry)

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
    items = sum(len(one.items) for one in measure.paradigms or [measure] if one.items is not None)
    for contender in measure.group.contenders:
        if not (own := measure.scores.get(contender.name)):
            continue
        row = Row(
            measure,
            contender,
            _estimate(np.stack(list(own.values())), contender.stands_alone, 1, items),
        )
        if contender is reference or (paired := _minus(own, theirs)) is None:
            yield row._replace(seeds=len(own))
            continue
        stand_alone = contender.stands_alone and reference.stands_alone
        difference = _estimate(paired, stand_alone, comparisons, items)
        gain = difference._replace(mean=sign * difference.mean)
        verdict = statistics.verdict(gain, measure.margin, learned)
        yield row._replace(difference=difference, seeds=len(paired), verdict=verdict)


def beats_chance(measure: Measure) -> bool:
    """Whether any contender does. A folder is judged on all of its items."""
    if measure.chance is None:
        return measure.group.has_learned

    def gain(name: str, seed: int | None) -> np.ndarray:
        parts = measure.paradigms or [measure]
        return np.concatenate([one.scores[name][seed] - np.array(one.chance) for one in parts])

    each = [np.stack([gain(name, seed) for seed in own]) for name, own in measure.scores.items()]
    return any(_estimate(gains, len(gains) == 1, len(each)).low > 0 for gains in each)


def _minus(own: BySeed, theirs: BySeed) -> Scores | None:
    """Paired by seed. A model that stands for itself meets every seed of the other."""
    pairs = [(a, b) for a in own for b in theirs if a == b or None in (a, b)]
    return np.stack([own[a] - theirs[b] for a, b in pairs]) if pairs else None


def _estimate(scores: Scores, stands_alone: bool, comparisons: int, items: int = 0) -> Estimate:
    """The widest of the intervals that apply. `items` are those that are right or wrong."""
    # Counts of right answers can tie over a few seeds by luck, and a folder has few paradigms.
    found = [statistics.over_examples(scores, comparisons)]
    if not stands_alone:
        found.insert(0, statistics.estimate(scores, comparisons))
    if math.isnan(found[0].half_width):
        return found[0]
    widest = max(found, key=lambda one: one.half_width)
    return widest.of_answers([items], comparisons) if items else widest


def against_the_loss(findings: Findings) -> Iterator[str]:
    """In words, each difference that a test shows and the study's own score does not."""
    verdicts = {id(one.entry): one.verdict for p in findings.points for one in p.comparisons}
    tests: dict[str, list[str]] = defaultdict(list)
    for row in of_study(findings):
        if row.verdict in DIFFERENT and verdicts.get(id(row.contender.entry)) != row.verdict:
            assert row.difference is not None
            amount = f"{row.metric.signed(row.difference.mean)} {row.metric.step}s"
            tests[_relation(row)].append(f"{row.measure.test} ({amount})")
    for relation, names in tests.items():
        yield f"{relation} on {some(names, most=4)}"


def _relation(row: Row) -> str:
    """Such as "1x4 is worse than 4x2, which had more weights,", which a test follows."""
    own, other = row.contender.name, row.reference.name
    if more := " and ".join(row.comparison.advantages if row.comparison else ()):
        if row.verdict == "better":
            own += f", which had more {more},"
        else:
            other += f", which had more {more},"
    where = f"with {row.measure.group.label}, " if row.measure.group.label else ""
    return f"{where}{own} is {row.verdict} than {other}"
