"""train.learning_rate = "auto"."""

import math
import re
import shutil

import pandas as pd
import pytest
from etils import epath

import wideattn
from tests import corpora
from tests.studies import outcome, tiny
from wideattn.config import rates
from wideattn.config.order import inseparable
from wideattn.config.sweep import expand
from wideattn.profiling import target
from wideattn.report import status
from wideattn.store import progress
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError

AUTO = {"shapes": ["1x2"], "train.learning_rate": "auto", "train.schedule": "wsd"}
AUTO |= {"train.steps": 25, "train.eval_every": 5, "train.checkpoint_every": 100}


def searched(start, score):
    scores = {}
    while untried := rates.next_rates(start, scores):
        scores |= {rate: score(rate) for rate in untried}
    return scores


@pytest.mark.parametrize(("optimum", "trials"), [(1, 3), (2, 4), (1 / 8, 6), (64, 9)])
def test_the_search_widens_until_the_best_has_a_worse_one_on_each_side(optimum, trials):
    scores = searched(1, lambda rate: (-abs(math.log(rate / optimum)),))
    assert (rates.best(scores), len(scores)) == (optimum, trials)
    assert {optimum / 2, optimum * 2} <= scores.keys()


def test_the_search_leaves_rates_that_diverge_and_always_ends():
    assert rates.best(searched(1, lambda rate: None if rate > 0.1 else (rate,))) == 1 / 16
    assert rates.best(searched(1, lambda rate: None)) is None
    assert len(searched(1, lambda rate: (rate,))) == 12


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    wideattn.compare(tiny(AUTO), folder := tmp_path_factory.mktemp("auto"))
    return folder


def test_each_seed_trains_as_if_the_best_trials_rate_had_been_given(out, tmp_path):
    trials = pd.read_csv(out / "rates.csv")
    (rate,) = trials.learning_rate[trials.chosen]
    assert trials.validation_accuracy[trials.chosen].item() == trials.validation_accuracy.max()
    assert trials.learning_rate.min() < rate < trials.learning_rate.max()
    wideattn.compare(tiny(AUTO | {"train.learning_rate": rate}), tmp_path)
    for name in ("1x2-seed0", "1x2-seed1"):
        assert outcome(out / "runs" / name) == outcome(tmp_path / "runs" / name)
    assert wideattn.load_run(out / "runs/1x2-seed1").study.train.learning_rate == rate
    assert not (tmp_path / "trials").exists()
    assert len(list(out.glob("trials/*/stable"))) == 1 and not any(out.glob("trials/*/checkpoints"))


def test_status_shows_a_search_that_is_under_way(out, tmp_path):
    folder = StudyFolder(epath.Path(shutil.copytree(out, tmp_path / "copy")))
    shutil.rmtree(folder.path / "runs")
    assert "No run is training now" in str(status.describe(folder))
    trial = folder.started_trials()[0]
    progress.write(trial, progress.begun(10))
    assert f"tried first: {trial.name} is at step 0 of 10." in str(status.describe(folder))


def test_a_run_goes_on_from_its_trial_and_a_later_seed_needs_no_trials(out, tmp_path, capsys):
    shutil.copytree(out, copy := tmp_path / "copy")
    wideattn.compare(tiny(AUTO), copy, rerun=["1x2-seed0"])
    shutil.rmtree(copy / "runs")
    wideattn.compare(tiny(AUTO | {"seeds": [0]}), copy)
    assert "1x2-seed0: branching off 1x2-steps=10-learning_rate=" in capsys.readouterr().err
    shutil.rmtree(copy / "trials")
    wideattn.compare(tiny(AUTO), copy)
    assert not (copy / "trials").exists()
    assert outcome(copy / "runs/1x2-seed1") == outcome(out / "runs/1x2-seed1")


@pytest.mark.slow
def test_shards_jobs_and_a_lone_run_find_the_same_rate(out, tmp_path):
    study = tiny(AUTO | {"shapes": ["2x1", "1x2"]})
    wideattn.compare(study, tmp_path / "shards", shard=(1, 2), jobs=2)
    assert {one.name[:3] for one in tmp_path.glob("shards/trials/*")} == {"1x2"}
    wideattn.train(study, "1x2", seed=1, out=tmp_path / "lone")
    for folder in ("shards/runs/1x2-seed1", "lone"):
        assert outcome(tmp_path / folder) == outcome(out / "runs/1x2-seed1")


def test_a_ladder_is_searched_at_its_smallest_size_and_checked_at_the_next():
    runs = expand(wideattn.load_study("ladder"))
    chains = rates.chains(runs)
    assert len(chains) == len(inseparable(runs)) == 3
    assert sorted(r.name for group in inseparable(runs) for r in group) == sorted(
        run.name for run in runs
    )
    sizes = sorted({run.point["parameters"] for run in runs})
    for first, second in chains:
        assert {run.point["parameters"] for run in first.runs} == {sizes[0]}
        assert second.runs[0].point["parameters"] == sizes[1]
        assert {run.point["parameters"] for run in second.runs} == set(sizes[1:])


def test_a_large_model_is_tried_as_narrower_copies_of_itself():
    (chain,) = rates.chains(expand(wideattn.load_study("corpus", {"depths": [16]})))
    run = chain[0].runs[0]
    train = run.study.train.at_length(run.study.data.length)
    copies = [rates.trial_of(run, train, 0.01, search.narrowed) for search in chain]
    shares = [one.study.model.width / run.study.model.width for one in copies]
    assert shares == pytest.approx([1 / 4, 1 / 2], abs=0.04)
    assert all(one.shape.layers == 16 and one.shape.heads % 2 == 0 for one in copies)


def test_a_plan_counts_the_search():
    _, search, *_ = target.plan(tiny(AUTO | {"seeds": [0, 1, 2]}), "h100-1")
    assert f"adds {(3 * 10 - 8) / (3 * 25):.0%}" in search.text


def test_what_cannot_be_searched_is_refused():
    with pytest.raises(UserError, match="takes numbers"):
        tiny({"sweep.train.learning_rate": ["auto", 1e-3]})
    with pytest.raises(UserError, match="needs a teacher that has finished"):
        wideattn.load_study("distil", {"train.learning_rate": "auto"})


@pytest.mark.slow
def test_another_test_set_changes_no_trial(tmp_path):
    found = []
    for seed in (1, 2):
        corpora.saved(tmp_path / f"{seed}/data/train.jsonl", corpora.texts())
        corpora.saved(tmp_path / f"{seed}/data/test.jsonl", corpora.texts(12, seed))
        study = corpora.study(tmp_path / f"{seed}/data", {"train.learning_rate": "auto"})
        results = wideattn.compare(study, tmp_path / f"{seed}/out")
        found.append((results.test_loss[0], (tmp_path / f"{seed}/out/rates.csv").read_text()))
    assert found[0][0] != found[1][0] and found[0][1] == found[1][1]


def test_a_trial_is_hopeless_once_it_has_fallen_back_or_is_far_behind():
    good = [2 + 4 * 0.99**step for step in range(500)]
    assert not rates.is_hopeless(good, 500) and not rates.is_hopeless([6.0] * 500, 500)
    assert not rates.is_hopeless([loss + 0.3 for loss in good], 500, good)
    assert rates.is_hopeless([6.0] * 100, 500, good)
    assert rates.is_hopeless([*good[:200], *[5.0] * 50], 500)
    assert not rates.is_hopeless([*good[:200], 9.0, *good[201:]], 500)


@pytest.mark.slow
def test_a_hopeless_trial_ends_early_and_the_search_goes_lower(tmp_path, monkeypatch):
    monkeypatch.setattr(rates, "first_rate", lambda study: 4.0)
    changes = {"train.learning_rate": "auto", "train.steps": 250, "train.warmup": 50}
    changes |= {"train.eval_every": 250, "train.checkpoint_every": 250}
    file = corpora.saved(tmp_path / "a.jsonl", corpora.texts())
    wideattn.compare(corpora.study(file, changes), tmp_path / "out")
    (highest,) = tmp_path.glob("out/trials/*rate=8.0-*/result.json")
    assert int(re.search(r"given up: by step (\d+)", highest.read_text())[1]) < 60
    assert pd.read_csv(tmp_path / "out/rates.csv").query("chosen").learning_rate.item() < 2
