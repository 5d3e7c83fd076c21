"""Verdicts over many tests, on simulated studies."""

import numpy as np
import pytest
from scipy.special import expit

from wideattn.results.tests.measures import Contender, Group, Measure, summed_up
from wideattn.results.tests.verdicts import DIFFERENT, judged

GROUP = Group([Contender("4x2", {}), Contender("1x4", {})])


def simulated(rng, seeds, items, seed_noise, gain=0.0, level=1.0):
    """Two sets and a folder of four paradigms. A run's luck is partly the same on all of them."""
    luck, measures = rng.normal(0, seed_noise, (2, seeds, 1)), []
    for number in range(6):
        ease = level + rng.normal(size=items) + luck + rng.normal(0, seed_noise, (2, seeds, 1))
        ease[1] += gain
        deep, wide = (dict(enumerate(x)) for x in 1.0 * (rng.random(ease.shape) < expit(ease)))
        chance, family = np.full(items, 0.5), "grammar" if number > 1 else None
        scores = {"4x2": deep, "1x4": wide}
        measures.append(Measure(f"set {number}", GROUP, scores, chance, family=family))
    return judged([*measures, *summed_up(measures)])


def share_with_a_finding(studies, *arguments):
    rng = np.random.default_rng(0)
    each = (
        [row.verdict in DIFFERENT for row in simulated(rng, *arguments)] for _ in range(studies)
    )
    return np.mean(list(map(any, each)))


@pytest.mark.slow
@pytest.mark.parametrize("case", [(3, 30, 0), (3, 500, 0.05), (3, 2000, 0.3), (8, 200, 0.1)])
def test_at_most_one_study_in_twenty_finds_a_difference_that_is_not_there(case):
    assert share_with_a_finding(1000, *case) <= 0.05


def test_a_real_difference_is_found_and_a_folder_counts_its_paradigms():
    rows = {r.measure.test: r for r in simulated(np.random.default_rng(0), 5, 1000, 0.02, -0.6)}
    assert {row.verdict for row in rows.values()} == {"worse"}
    assert len(rows["grammar"].measure.scores["1x4"][0]) == 4


def test_a_test_at_chance_gives_no_verdict_and_nor_does_one_seed():
    rows = simulated(np.random.default_rng(0), 5, 1000, 0.02, -1, level=-0.5)
    assert {row.verdict for row in rows} == {None, "not-learned"}
    rows = simulated(np.random.default_rng(0), 1, 1000, 0.02, -1)
    assert {row.verdict for row in rows} == {None, "inconclusive"}
