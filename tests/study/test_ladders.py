"""Ladders of sizes and aspect ratios, and budgets that share their stable phase."""

import json
import shutil

import pytest
from etils import epath

import wideattn
from tests import corpora
from tests.scaling.tables import models as known_losses
from tests.studies import outcome
from wideattn.config.order import shared_steps, trunks
from wideattn.config.sweep import expand, models_of
from wideattn.model import counts
from wideattn.profiling.budgets import ladder_warnings
from wideattn.report import publish
from wideattn.results.law import losses
from wideattn.scaling import files
from wideattn.store import stored_study
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError
from wideattn.training.spec import resolve

BUDGETS = {"train.steps": None, "sweep.train.steps": [20, 10], "train.checkpoint_every": 100}


@pytest.mark.parametrize("preset", ["ladder", "ladder-small"])
def test_a_presets_models_have_their_sizes_and_ratios_and_can_give_a_law(preset, tmp_path):
    study = wideattn.load_study(preset)
    models = models_of(study)
    assert not ladder_warnings(study, [(run, resolve(run)) for run in models])
    for size in study.sizes:
        own = {run.shape: run for run in models if run.point["parameters"] == size}.values()
        weights = [counts.parameters(resolve(run).architecture) for run in own]
        assert weights == pytest.approx([size] * 3, rel=0.01)
        for run, ratio in zip(own, study.aspect_ratios, strict=True):
            found, is_widest = run.study.model.width / run.shape.layers, run.shape.layers == 1
            assert found < ratio * 2.1 and (found > ratio / 2.1 or is_widest)
    assert {len(trunk) for trunk in trunks(expand(study))} == {len(models) // 9}
    (tmp_path / "study.toml").write_text(stored_study.text_of(study))
    assert stored_study.read(epath.Path(tmp_path / "study.toml")) == study


def test_a_size_of_a_ladder_gives_the_runs_that_it_gives_alone():
    runs = expand(wideattn.load_study("ladder-small"))
    alone = expand(wideattn.load_study("ladder-small", {"parameters": 6e4}))
    assert [r.study for r in runs if r.point["parameters"] == 6e4] == [r.study for r in alone]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sizes": [6e4, 1e5]}, "2 size"),
        ({"aspect_ratios": [24, 25]}, "come to the same depth"),
        ({"train.tokens_per_parameter": 20}, "will not say how to spend compute"),
    ],
)
def test_a_plan_warns_of_a_ladder_that_cannot_tell_the_law(changes, message):
    study = wideattn.load_study("ladder-small", changes)
    models = [(run, resolve(run)) for run in models_of(study)]
    assert message in " ".join(ladder_warnings(study, models))


def test_only_runs_that_are_alike_until_the_decay_share_steps():
    def shared(changes):
        return sorted(shared_steps(expand(corpora.study("anywhere", BUDGETS | changes))).values())

    assert shared({}) == [0, 8]
    assert shared({"sweep.train.learning_rate": [1e-3, 2e-3], "seeds": [0, 1]}) == [0] * 4 + [8] * 4
    assert shared({"train.schedule": "cosine"}) == [0, 0]
    in_tokens = {"sweep.train.steps": None, "sweep.train.tokens": [1280, 2560]}
    assert shared(in_tokens) == [0, 0]  # a tenth of each is another warm-up
    assert shared(in_tokens | {"train.warmup": 1}) == [0, 8]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("budgets")
    file = corpora.saved(folder / "a.jsonl", corpora.texts())
    wideattn.compare(corpora.study(file, BUDGETS), folder / "both")
    return folder


def test_a_branch_equals_the_run_that_is_trained_alone(folder, capsys):
    study, out = corpora.study(folder / "a.jsonl", BUDGETS), folder / "again"
    shutil.copytree(folder / "both", out)
    wideattn.compare(study, out, rerun=["*steps=20*"])
    assert "branching off 2x4-steps=10-seed0 at step 8" in capsys.readouterr().err
    alone = {"train.steps": 20, "train.checkpoint_every": 100}
    wideattn.compare(corpora.study(folder / "a.jsonl", alone), folder / "alone")
    expected = outcome(folder / "alone/runs/2x4-seed0")
    for branched in (out, folder / "both"):
        assert outcome(branched / "runs/2x4-steps=20-seed0") == expected


def test_rows_have_their_sizes_for_a_notebook_and_for_a_law(folder):
    shutil.copytree(folder / "both", folder / "copy")
    both = wideattn.load_results(folder / "both", folder / "copy")
    assert both.runs.equals(wideattn.load_results([folder / "both", folder / "copy"]).runs)
    assert both.runs.study.nunique() == both.curves.study.nunique() == 2
    rows = both.runs[["layers", "width", "tokens"]].to_numpy().tolist()
    assert rows == [[2, 18, 20 * 8 * 16], [2, 18, 10 * 8 * 16]] * 2
    assert both.runs.flops[0] == 2 * both.runs.flops[1] > 0

    table, _, recipe = files.read([str(folder / "both")])
    assert table.loss.tolist() == both.runs.validation_loss[:2].tolist()
    assert recipe.study.train.steps == 20
    for key, message in (('"scored": "', "test sets"), ('"tokeniser": "', "tokenisers")):
        record = folder / "copy/runs/2x4-steps=10-seed0/run.json"
        record.write_text(record.read_text().replace(key, f"{key}other"))
        with pytest.raises(UserError, match=f"different {message}"):
            files.read([str(folder / "both"), str(folder / "copy")])


@pytest.mark.slow
def test_a_ladders_report_begins_with_its_law_or_with_why_it_has_none(folder, monkeypatch):
    sizes = {
        "sizes": [12_000, 24_000],
        "depths": [1],
        "shapes": None,
        "hold": "total",
        "train.steps": 2,
    }
    wideattn.compare(corpora.study(folder / "a.jsonl", sizes), out := folder / "ladder")
    _, first, why, *_ = (out / "report.md").read_text().split("\n\n")
    assert first == "**This ladder has no law.**" and "there are 2 size(s)" in why

    table = files.completed(known_losses().assign(place="a run", flops=1e18))
    monkeypatch.setattr(losses, "of_studies", lambda _: losses.Losses(table, ["Mind this."]))
    against = "wideattn.results.recommendation.against_the_loss"
    monkeypatch.setattr(against, lambda _: ["1x2 is worse than 2x1 on pairs"])
    publish.report(StudyFolder(epath.Path(out)))
    report = (out / "report.md").read_text()
    assert report.split("\n\n")[1].startswith("**Shape matters") and "--flops 4.0e+18" in report
    first_screen, folded = report.split("\n## ", 1)
    assert "the law favours" in first_screen and "Fitted without the largest size" in folded
    assert "1x2 is worse than 2x1 on pairs" in first_screen
    assert "Mind this." in json.loads((out / "law.json").read_text())["notes"]

    stored = out / "study.toml"
    stored.write_text(stored.read_text().replace("[profile]", "[profile]\nbudget_ms = 1e-3"))
    publish.report(StudyFolder(epath.Path(out)))
    first_screen, folded = (out / "report.md").read_text().split("\n## ", 1)
    assert "be held to the budget" in first_screen and "the budget of 0.001 ms" in folded
