"""An idea against a control, and reports of several sizes."""

import re

import pandas as pd
import pytest

import wideattn
from tests.report.folders import made_up
from tests.studies import tiny
from wideattn.report import publish
from wideattn.system.errors import UserError

BLOCKS = {"sweep.model.block": ["pre-ln", "llama"], "seeds": [0, 1, 2]}
CONTROL = {"compare.control": {"model.block": "pre-ln"}}
LADDER = {"sizes": [2e4, 2e5], "aspect_ratios": [4, 500]}


def gain_when_deep(run):
    helps = run.study.model.block == "llama" and run.shape.layers > 1
    return (0.7 + 0.01 * run.seed + 0.05 * helps,) * 2


@pytest.mark.parametrize("sizes", [{}, LADDER], ids=["shapes", "ladder"])
def test_each_shape_is_paired_with_itself_under_the_control(tmp_path, sizes):
    folder = made_up(tmp_path, tiny(BLOCKS | CONTROL | sizes), gain_when_deep)
    publish.report(folder)
    effects, comparison = (pd.read_csv(tmp_path / f"{n}.csv") for n in ("effects", "comparison"))
    assert list(effects) == list(comparison)
    count = len(sizes.get("sizes", [1]))
    assert effects.verdict.tolist() == ["better", "equivalent"] * count
    assert effects.difference.tolist() == pytest.approx([0.05, 0] * count)
    assert set(effects["model.block"]) == {"llama"}
    assert {"effects", "differences"} <= set(wideattn.load_results(tmp_path).figure_names)
    text = (tmp_path / "report.md").read_text()
    assert "figures/effects.png" in text and not re.search(
        r"^## .*\n\n(## |\Z)", text, re.MULTILINE
    )


def test_a_control_must_be_a_point_of_the_sweep():
    for sweep in ({}, {"sweep.model.block": ["llama", "parallel"]}):
        with pytest.raises(UserError, match="the sweep must have that value"):
            tiny(CONTROL | sweep)


def test_a_report_across_studies_keeps_sizes_apart_and_cites_only_what_applies(tmp_path):
    def wide_gains_when_large(run):
        return (0.7 + 0.1 * (run.point["parameters"] > 1e5 and run.shape.layers == 1),) * 2

    study = tiny(LADDER | {"data.task": "connectivity", "data.nodes": 8})
    folder = made_up(tmp_path / "a", study, wide_gains_when_large)
    publish.summary([folder], type(folder)(folder.path.parent / "summary"))
    text = (tmp_path / "summary/report.md").read_text()
    assert "of 20,000 weights, wide minus deep is +0.0" in text
    assert "of 200,000 weights, wide minus deep is +10.0" in text
    assert "Brown" not in text and "CLS" not in text


def test_the_first_screen_of_an_idea_is_its_verdict_against_the_control(tmp_path):
    publish.report(made_up(tmp_path, tiny(BLOCKS | CONTROL), gain_when_deep))
    sentence = (tmp_path / "report.md").read_text().split("\n\n")[1]
    assert sentence.startswith('**Against model.block = "pre-ln", model.block = "llama" is better')


def test_a_control_that_took_other_steps_says_so_beside_the_effect(tmp_path):
    folder = made_up(tmp_path, tiny(BLOCKS | CONTROL), gain_when_deep)
    publish.report(folder)
    assert "times the tokens" not in (tmp_path / "report.md").read_text()
    for run in folder.started_runs():
        run.finish(run.result() | {"steps": 300 if "llama" in run.name else 100})
    publish.report(folder)
    assert (
        "3.00 times the FLOPs and 3.00 times the tokens |" in (tmp_path / "report.md").read_text()
    )
    assert set(pd.read_csv(tmp_path / "effects.csv").reference_steps) == {100}


@pytest.mark.parametrize(("seeds", "asks"), [([0], True), ([0, 1, 2], False)])
def test_only_an_inconclusive_idea_asks_for_seeds(tmp_path, seeds, asks):
    publish.report(made_up(tmp_path, tiny(BLOCKS | CONTROL | {"seeds": seeds}), gain_when_deep))
    assert ("To add seeds" in (tmp_path / "report.md").read_text()) == asks
