import json

import numpy as np
import pandas as pd
import pytest

from tests.report.folders import made_up
from tests.studies import tiny
from wideattn.config.sweep import models_of
from wideattn.profiling import latency
from wideattn.report import publish
from wideattn.report.sections.verdict import verdict
from wideattn.results import findings
from wideattn.results.recommendation import recommend

SHAPES = {"shapes": ["4x1", "2x2", "1x4"], "seeds": [0, 1, 2]}


def study_of(path, scores, settings=None, **options):
    """Seed 1 is the best on validation, and seed 2 on the test set."""

    def accuracies(run):
        return 0.5 + 0.1 * (run.seed == 1), scores[run.shape.layers] + 0.0005 * run.seed

    return made_up(path, tiny(SHAPES | (settings or {})), accuracies, **options)


def words(folder):
    return " ".join(map(str, verdict(findings.read(folder))))


def test_the_cheapest_shape_that_is_no_worse_is_written_with_its_best_run(tmp_path):
    publish.report(study_of(tmp_path, {4: 0.8, 2: 0.798, 1: 0.7}))
    found = json.loads((tmp_path / "recommendation.json").read_text())
    assert (found["choice"], found["run"]) == ("2x2", str(tmp_path / "runs/2x2-seed1"))
    assert "test set's intervals" in found["reason"]
    assert "**Use 2x2: " in (tmp_path / "report.md").read_text()


def test_matching_the_reference_is_not_enough_if_another_shape_is_better(tmp_path):
    folder = study_of(tmp_path, {4: 0.7, 2: 0.8, 1: 0.7})
    assert recommend(findings.read(folder)).choice == "2x2"


def test_a_baseline_can_win_and_models_far_below_it_are_no_tie(tmp_path):
    folder = study_of(tmp_path, dict.fromkeys((4, 2, 1), 0.6), baseline=0.9)
    found = recommend(findings.read(folder))
    assert (found.choice, found.outcome) == ("other", None)
    assert "Behind that baseline: 4x1 by 29.9 points" in words(folder)
    assert "a tie at the baseline" not in words(folder)


def test_one_shape_is_never_a_tie(tmp_path):
    folder = study_of(tmp_path, {1: 0.6}, {"shapes": ["1x4"]})
    assert "cannot tell these from that baseline: 1x4, at" in words(folder)
    assert "a tie at the baseline" not in words(folder)


def test_an_undecided_study_says_what_would_decide_it(tmp_path):
    def accuracies(run):
        return 0.5, 0.8 + 0.02 * (run.seed - 1) * (run.shape.layers - 2)

    found = recommend(findings.read(made_up(tmp_path, tiny(SHAPES), accuracies)))
    assert found.choice is None
    assert f"about {found.needs.seeds - 3} more seeds" in found.reason


def test_nothing_is_recommended_if_nothing_learned(tmp_path):
    folder = study_of(tmp_path, dict.fromkeys((4, 2, 1), 0.5), baseline=0.5)
    found = recommend(findings.read(folder))
    assert found.choice is None and "no shape learned the task" in found.sentence


def timed(folder, times):
    rows = [
        {"model": run.model_name, "mode": "inference", "batch": 1, "length": 16}
        | {"readout": "fast", "status": "measured"}
        | latency.summary(times[run.shape.layers])
        for run in models_of(folder.study())
    ]
    folder.write_profile(folder.study(), pd.DataFrame(rows).assign(conditions="c"))
    return folder


def test_the_budget_rules_a_better_shape_out(tmp_path):
    folder = study_of(tmp_path, {4: 0.9, 2: 0.8, 1: 0.7}, {"profile.budget_ms": 3})
    timed(folder, {layers: np.full(100, float(layers)) for layers in (4, 2, 1)})
    assert recommend(findings.read(folder)).choice == "2x2"


def test_a_tail_that_is_the_machines_is_called_noise(tmp_path):
    folder = study_of(tmp_path, dict.fromkeys((4, 2, 1), 0.8), {"profile.budget_ms": 0.4})
    noisy = np.where(np.arange(200) % 5, 0.26, 9.0)
    timed(folder, {4: np.full(200, 0.9), 2: np.full(200, 0.46), 1: noisy})
    assert "too noisy to tell whether these are within the budget of 0.4 ms" in words(folder)
    assert "1x4, at 9 ms (median 0.26)" in words(folder)
    assert recommend(findings.read(folder)).choice is None


def test_the_95th_percentiles_interval_covers_it():
    rng, truth = np.random.default_rng(0), -np.log(0.05)
    found = pd.DataFrame(latency.summary(rng.exponential(size=100)) for _ in range(1000))
    covered = (found.latency_p95_low_ms <= truth) & (truth <= found.latency_p95_high_ms)
    assert covered.mean() == pytest.approx(0.975, abs=0.025)
    assert np.isnan(latency.summary(rng.exponential(size=30))["latency_p95_high_ms"])


def written(folder):
    publish.report(folder)
    return json.loads((folder.path / "recommendation.json").read_text())


def test_a_baseline_comes_with_the_best_shape(tmp_path):
    found = written(made_up(tmp_path, tiny(SHAPES), lambda r: (r.shape.heads / 10, 0.6), 0.9))
    assert (found["choice"], found["best_shape"], found["final"]) == ("other", "1x4", True)
    assert found["best_shape_run"] == str(tmp_path / "runs/1x4-seed0")


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (None, "1 run(s) are unfinished"),
        ({"status": "failed", "reason": "diverged: x"}, "diverged"),
    ],
)
def test_a_choice_is_provisional_while_a_run_is_missing(tmp_path, result, cause):
    folder = study_of(tmp_path, {4: 0.7, 2: 0.8, 1: 0.7})
    file = tmp_path / "runs/2x2-seed2/result.json"
    done = json.loads(file.read_text())
    file.unlink()
    if result:
        file.write_text(json.dumps(done | result))
    found = written(folder)
    assert (found["choice"], found["final"]) == ("2x2", False)
    assert "This is provisional" in found["reason"]
    assert cause in found["pending"][0]


def test_a_budget_without_a_profile_decides_nothing(tmp_path):
    found = written(study_of(tmp_path, {4: 0.7, 2: 0.8, 1: 0.7}, {"profile.budget_ms": 3}))
    assert (found["choice"], found["final"]) == (None, False)
    assert "wideattn profile" in found["reason"]


@pytest.mark.parametrize(("scored", "choice"), [("same", "2x2"), ("other", None)])
def test_points_are_compared_only_if_they_scored_the_same_examples(tmp_path, scored, choice):
    folder = study_of(tmp_path, {4: 0.7, 2: 0.8, 1: 0.7}, {"sweep.data.length": [16, 32]})
    for file in tmp_path.glob("runs/*/run.json"):
        record, is_long = json.loads(file.read_text()), "length=32" in file.parent.name
        record["data"] |= {"fingerprint": "g", "scored": scored} if is_long else {"scored": "same"}
        file.write_text(json.dumps(record))
    assert recommend(findings.read(folder)).choice == choice
