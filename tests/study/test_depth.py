"""Studies of equal size, of state tracking, and of very deep models."""

import numpy as np
import pandas as pd
import pytest

import wideattn
from tests.studies import tiny
from wideattn.config.sweep import expand
from wideattn.profiling.plan import plan
from wideattn.report.render import formats
from wideattn.report.sections import aspect, reach
from wideattn.system.errors import UserError

BRIEF = {"train.steps": 4, "train.warmup": 1, "train.batch": 4, "profile.enabled": False}


def test_widths_meet_the_budget():
    for run in expand(wideattn.load_study("lm", {"seeds": [0], "hold": "params"})):
        m, (layers, heads) = run.study.model, run.shape
        weights = layers * (4 * m.width * heads * m.head_dim + 2 * m.width * m.mlp_dim)
        assert weights == pytest.approx(25e6, rel=0.01)


@pytest.mark.parametrize(
    ("preset", "changes", "named"),
    [
        ("lm", {"parameters": 1000, "hold": "params"}, "No width brings 32x1"),
        ("lm", {"model.causal": False}, "needs model.causal"),
        ("demo", {"model.causal": True}, "CLS comes first"),
        ("demo", {"model.pool": "none"}, "model.pool"),
        ("demo", {"model.block": "shaped", "model.shaped.gamma": 1.5}, "model.shaped.gamma"),
        ("demo", {"model.shaped.gamma": 0.5}, "need model.block"),
        ("demo", {"model.loop.repeats": 2, "model.loop.before": 1}, "1x4 no layer"),
    ],
)
def test_settings_that_cannot_work_are_refused_by_name(preset, changes, named):
    with pytest.raises(UserError, match=named):
        wideattn.load_study(preset, changes)


def test_levines_depth_and_when_it_is_an_extrapolation():
    assert aspect.suggested_depth(12 * 12 * 768**2) == pytest.approx(23.0, abs=0.05)
    assert "extrapolation" not in aspect.suggestion(10**7).text
    assert "2.6 layers of width 178. That is an extrapolation" in aspect.suggestion(10**6).text


@pytest.mark.slow
def test_in_a_language_model_fewer_bits_win(tmp_path):
    (tmp_path / "book.txt").write_text("".join(f"the cat sat {n % 7}\n" for n in range(600)))
    sizes = {"depths": [1, 2], "parameters": 6000, "model.head_dim": 8, "data.length": 8}
    settings = BRIEF | sizes | {"data.path": str(tmp_path / "book.txt"), "seeds": [0]}
    settings |= {"train.steps": 60, "sweep": {"train.learning_rate": [1e-6, 3e-2]}}
    results = wideattn.compare(wideattn.load_study("lm-small", settings), tmp_path / "out")
    np.testing.assert_allclose(results.test_bits_per_byte, results.test_loss / np.log(2))
    (row,) = pd.read_csv(tmp_path / "out" / "comparison.csv").to_dict("records")
    deep, wide = results[results["train.learning_rate"] == 3e-2].test_bits_per_byte
    assert (row["train.learning_rate"], row["verdict"]) == (3e-2, "inconclusive")
    assert row["difference"] == pytest.approx(wide - deep)
    report = (tmp_path / "out" / "report.md").read_text()
    assert "best baseline (5-grams" in report and "aspect-ratio.png" in report


@pytest.mark.slow
def test_a5_and_connectivity_train_and_report(tmp_path):
    small = BRIEF | {"shapes": ["1x2"], "seeds": [0], "data.eval_examples": 8}
    small |= {"data.train_examples": 16, "model.width": 8, "model.loop.repeats": 2}
    wideattn.compare(wideattn.load_study("a5-small", small | {"data.length": 3}), tmp_path / "a")
    assert pd.read_csv(tmp_path / "a" / "positions.csv").position.tolist() == [1, 2, 3]
    assert "| 1x2 | 2 | 8 | 0.07 |" in (tmp_path / "a" / "report.md").read_text()
    wideattn.compare(wideattn.load_study("connectivity-small", small), tmp_path / "b")
    assert "By path length" in (tmp_path / "b" / "report.md").read_text()


def test_the_effective_length_ends_at_the_first_miss():
    lengths = [reach.effective_length(np.array(x)) for x in ([1, 0.95, 0.9, 1], [0.5], [1, 1])]
    assert lengths == [2, 0, 2]


def test_fits_recover_a_line_and_leave_out_what_is_at_the_limit():
    rows = [(6, 64, 4, ""), (9, 64, 8, ""), (12, 64, 16, ""), (24, 64, 32, "yes"), (6, 128, 5, "")]
    bullets, _ = reach.fits(pd.DataFrame(rows, columns=["depth", "width", "n*", "at the limit"]))
    by_depth, by_width = bullets.items
    assert "depth = 3.0 log2(n*) +0.0, r² = 1.00, from 3 points" in by_depth.replace("-0.0", "+0.0")
    assert "no fit" in by_width and "7.2 log2(width) -41.7" in by_width


@pytest.mark.slow
def test_plan_warns_of_a_deep_unshaped_model_and_not_of_a_shaped_one():
    deep = {"shapes": ["64x1"], "model.width": 64, "model.head_dim": 64, "model.shaped.gamma": 0.5}
    text = formats.markdown(
        "", plan(tiny(deep | {"sweep": {"model.block": ["shaped", "unshaped"]}}))
    )
    assert '"unshaped" has collapsed at initialisation' in text
    assert '"shaped" has collapsed' not in text
