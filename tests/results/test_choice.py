import numpy as np
import pytest

from wideattn.results.choice import Candidate, choose, is_behind, least_margin, needs
from wideattn.results.statistics import of_predictions

MARGIN = 0.02


def simulated(rng, gains, seeds=3, examples=500, seed_deviation=0.005, disagreement=0.1):
    """Shapes agree on most examples, as real ones do, so that intervals are near the margin."""
    agreed = np.where(rng.random(examples) < disagreement, 0.5, rng.random(examples) < 0.8)
    shift = np.array(gains)[:, None, None] + rng.normal(0, seed_deviation, (len(gains), seeds, 1))
    chance = np.where(agreed == 0.5, 0.5 + shift / disagreement, agreed)
    scores = (rng.random(chance.shape) < chance).astype(float)
    return [Candidate(str(number), dict(enumerate(own))) for number, own in enumerate(scores)]


@pytest.mark.parametrize(
    "gains", [(-0.0201, 0), (-0.0201, -0.0201, -0.0201, 0), (-0.0201, 0, -0.04)]
)
@pytest.mark.parametrize(("seeds", "seed_deviation"), [(3, 0), (5, 0.005)])
def test_a_shape_worse_by_more_than_the_margin_is_seldom_chosen(gains, seeds, seed_deviation):
    rng = np.random.default_rng(0)
    studies = (simulated(rng, gains, seeds, 500, seed_deviation) for _ in range(1000))
    chosen = [choose(study, MARGIN) for study in studies]
    assert np.mean([bool(one and gains[int(one.name)] < 0) for one in chosen]) <= 0.05
    assert np.mean([one is not None for one in chosen]) > 0.2  # it does not merely abstain


def test_the_cheaper_of_two_equal_shapes_is_chosen():
    rng = np.random.default_rng(0)
    chosen = [choose(simulated(rng, (0, 0), 5, 5000, 0.002), MARGIN) for _ in range(50)]
    assert [one.name for one in chosen if one].count("0") >= 45


@pytest.mark.parametrize(("examples", "seed_deviation"), [(5000, 0.012), (60, 0)])
def test_what_an_undecided_study_asks_for_mostly_decides_it(examples, seed_deviation):
    rng, decided = np.random.default_rng(0), []
    while len(decided) < 40:
        study = simulated(rng, (0, 0), 3, examples, seed_deviation)
        if not choose(study, MARGIN):
            asked = needs(study, MARGIN)
            assert asked.seeds > 3 or asked.examples > examples
            larger = simulated(rng, (0, 0), *asked, seed_deviation)
            decided.append(choose(larger, MARGIN) is not None)
    assert np.mean(decided) > 0.5


def test_only_a_candidate_that_trails_by_more_than_the_margin_is_behind():
    rng = np.random.default_rng(0)
    everyone = [
        Candidate(name, {seed: mean + rng.normal(0, 0.01, 200) for seed in range(3)})
        for name, mean in (("best", 0.9), ("near", 0.895), ("far", 0.6))
    ]
    assert [is_behind(one, everyone, 0.01) for one in everyone] == [False, False, True]


def classifiers(counts, *scores):
    return [
        Candidate(str(name), dict.fromkeys(range(3), own), counts)
        for name, own in enumerate(scores)
    ]


@pytest.mark.parametrize("counts", [[20], [60], [150], [980, 20], [900, 70]])
def test_a_difference_that_few_examples_would_show_is_seldom_passed_over(counts):
    """It lies in the last class, and the classes weigh alike."""
    rng, chosen = np.random.default_rng(0), []
    labels = np.repeat(range(len(counts)), counts)
    for _ in range(400):
        errs = (labels == labels[-1]) & (rng.random(len(labels)) < 1.01 * MARGIN * len(counts))
        worse = of_predictions(labels, labels + errs, "balanced_accuracy")
        study = classifiers(counts, worse, np.ones(len(labels)))
        chosen.append(choose(study, MARGIN) is study[0])
    assert np.mean(chosen) <= 0.05


@pytest.mark.parametrize("examples", [20, 100, 200])
def test_a_tie_asks_for_the_fewest_examples_and_the_least_margin_that_decide_it(examples):
    def tie(count):
        return classifiers([count], *np.ones((4, count)))

    enough, margin = needs(tie(examples), MARGIN).examples, least_margin(tie(examples))
    assert choose(tie(enough), MARGIN) and not choose(tie(enough - 1), MARGIN)
    assert choose(tie(examples), margin) and not choose(tie(examples), 0.99 * margin)
