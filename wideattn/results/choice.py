"""The cheapest candidate that is shown to be no worse than any other, or what that would take."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wideattn.results import statistics
from wideattn.results.statistics import Estimate

_MOST_SEEDS = 100


class Candidate(NamedTuple):
    name: str
    by_seed: Mapping[int, Float[np.ndarray, " examples"]]
    """More is better. A baseline has the same scores under every seed."""
    answers: Sequence[int] = ()
    """For a classifier, the counts that `Estimate.of_answers` takes."""

    @property
    def mean(self) -> float:
        return float(np.mean(list(self.by_seed.values())))


class Needs(NamedTuple):
    """The seeds and test examples needed in all, and not in addition."""

    seeds: int
    examples: int


def choose(cheapest_first: Sequence[Candidate], margin: float) -> Candidate | None:
    """The cheapest that holds against every other, since the best need not be the reference."""
    for candidate in cheapest_first:
        if all(lead.low >= -margin for lead, _ in _leads(candidate, cheapest_first)):
            return candidate
    return None


def is_behind(candidate: Candidate, everyone: Sequence[Candidate], margin: float) -> bool:
    """Whether it is shown to be behind another by more than the margin."""
    return any(lead.high < -margin for lead, _ in _leads(candidate, everyone))


def needs(candidates: Sequence[Candidate], margin: float) -> Needs | None:
    """What would show the leader no worse, if means and spreads stay. None if that is unknown."""
    leader = max(candidates, key=lambda one: one.mean)
    leads, examples = _leads(leader, candidates), len(next(iter(leader.by_seed.values())))
    if any(math.isnan(lead.low) or lead.mean + margin <= 0 for lead, _ in leads):
        return None
    each = [_needs(lead, seeds, examples, margin, len(leads)) for lead, seeds in leads]
    return Needs(max(one.seeds for one in each), max(one.examples for one in each))


def least_margin(candidates: Sequence[Candidate]) -> float:
    """That within which one of them would be chosen. NaN without intervals."""
    lows = [[lead.low for lead, _ in _leads(one, candidates)] for one in candidates]
    return float(-np.min(lows, 1).max())


def _leads(candidate: Candidate, everyone: Sequence[Candidate]) -> list[tuple[Estimate, int]]:
    """The lead over each other candidate, with the number of seeds that the two share."""
    others, found = [other for other in everyone if other is not candidate], []
    for other in others:
        shared = [seed for seed in candidate.by_seed if seed in other.by_seed]
        paired = np.array([candidate.by_seed[seed] - other.by_seed[seed] for seed in shared])
        if not shared:
            found.append((Estimate(math.nan, math.nan, math.nan), 0))
            continue
        lead = statistics.estimate(paired, len(others)).of_answers(candidate.answers, len(others))
        found.append((lead, len(shared)))
    return found


def _needs(lead: Estimate, seeds: int, examples: int, margin: float, comparisons: int) -> Needs:
    if lead.low >= -margin:
        return Needs(seeds, 0)
    room, example_part, times = lead.mean + margin, lead.example_part, 1.0
    if example_part > 0.9 * room:  # seeds alone would never do, so examples take half of the room
        times = 2 * (example_part / room) ** 2
    if lead.least > room:  # which falls with their number, and not with its root
        times = max(times, math.log1p(-lead.least) / math.log1p(-room))
    examples, example_part = math.ceil(times * examples), example_part / math.sqrt(times)

    def width(count: int) -> float:
        return statistics.quantile(comparisons, count - 1) / math.sqrt(count)

    enough = seeds
    while math.hypot(lead.seed_part * width(enough) / width(seeds), example_part) > room:
        enough += 1 if enough < _MOST_SEEDS else enough // 10
    return Needs(enough, examples)
