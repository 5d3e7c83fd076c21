import math

import numpy as np
import pytest
from scipy import stats

from wideattn.data.metrics import example_scores
from wideattn.results.statistics import Estimate, beats, estimate, verdict, within_classes


def simulated(rng, shapes, seeds, examples, seed_deviation, gain=0.0):
    """Examples differ in difficulty, and each shape has its own strengths, which sum to nothing."""
    chance = rng.uniform(0.3, 0.9, examples) + rng.normal(0, 0.05, (shapes, 1, examples))
    chance = chance + rng.normal(0, seed_deviation, (shapes, seeds, 1))
    chance[1:] += gain
    return (rng.random(chance.shape) < chance).astype(float)


def verdicts(scores):
    return {verdict(estimate(other - scores[0], len(scores) - 1), 0.0) for other in scores[1:]}


@pytest.mark.parametrize("seed_deviation", [0, 0.01])
@pytest.mark.parametrize(("shapes", "seeds"), [(2, 2), (2, 5), (4, 3)])
def test_without_a_difference_few_studies_name_a_winner(shapes, seeds, seed_deviation):
    rng = np.random.default_rng(0)
    studies = [verdicts(simulated(rng, shapes, seeds, 500, seed_deviation)) for _ in range(2000)]
    share = np.mean([bool(found & {"better", "worse"}) for found in studies])
    assert share <= 0.05 + 2 * (0.05 * 0.95 / len(studies)) ** 0.5  # the simulation's own noise


def test_a_real_difference_is_found():
    rng = np.random.default_rng(0)
    studies = [verdicts(simulated(rng, 2, 5, 5000, 0.005, gain=0.04)) for _ in range(50)]
    assert studies.count({"better"}) >= 45


def test_the_interval_is_students_without_example_noise_and_normal_without_seed_noise():
    values = np.array([0.1, 0.4, 0.2, 0.6])
    by_seed, by_example = estimate(np.tile(values, (9, 1)).T), estimate(np.tile(values, (3, 1)))
    student = stats.ttest_1samp(values, 0).confidence_interval()
    assert (by_seed.low, by_seed.high) == pytest.approx(student)
    assert by_example.half_width == pytest.approx(1.959964 * stats.sem(values))


def test_the_noise_of_balanced_accuracy_is_that_of_the_recalls():
    labels = np.repeat([0, 1], [950, 50])
    guesses = labels ^ (np.arange(1000) % 10 == 0)  # both recalls are 90%
    scores = within_classes(example_scores(labels, guesses, "balanced_accuracy"), labels)
    found = estimate(np.stack([scores] * 3))
    assert found.mean == pytest.approx(0.9)
    assert found.half_width == pytest.approx(1.96 * (0.09 / 949 + 0.09 / 49) ** 0.5 / 2, rel=0.01)


def test_the_least_half_width_is_the_largest_difference_that_can_go_unseen():
    def least(*counts):
        return Estimate(0, 0, 0).of_answers(counts).half_width

    assert least(40) == pytest.approx(stats.binomtest(0, 40).proportion_ci().high)
    assert least(20, 20) == pytest.approx(least(40))
    rare, common = np.meshgrid(*[np.linspace(0, 1, 1001)] * 2)
    for few, many in ((1, 3), (5, 6), (20, 980)):
        may_miss = (1 - rare) ** few * (1 - common) ** many >= 0.025
        assert least(few, many) == pytest.approx((rare + common)[may_miss].max() / 2, abs=1e-3)


def test_one_seed_gives_no_interval():
    alone = estimate(np.ones((1, 100)))
    assert math.isnan(alone.low)
    assert verdict(alone, 0.01) == "inconclusive"


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.1, 3, "better"),
        (-3, -0.1, "worse"),
        (-0.9, 0.9, "equivalent"),
        (0.2, 0.9, "equivalent"),
        (-0.9, 3, "no-worse"),
        (-1.1, 0.5, "inconclusive"),
    ],
)
def test_verdicts(low, high, expected):
    difference = Estimate((low + high) / 2, (high - low) / 2, 0)
    assert verdict(difference, margin=1) == expected
    assert verdict(difference, margin=1, learned=False) == "not-learned"


def test_a_lucky_guesser_does_not_beat_a_baseline():
    baseline = np.arange(400) % 2.0
    assert not beats((np.arange(400) < 208)[None] * 1.0, baseline)
    assert beats((np.arange(400) < 280)[None] * 1.0, baseline)
