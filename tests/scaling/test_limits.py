"""The choice of a shape within the limits of serving and of the text."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest

import wideattn
from tests.scaling.tables import known, models, of_size, run
from wideattn.config.sweep import expand
from wideattn.model import counts
from wideattn.results.law.fit import Fit
from wideattn.results.law.losses import Recipe
from wideattn.scaling import devices, files, recipes, words
from wideattn.scaling.choice import Search
from wideattn.system.errors import UserError
from wideattn.training.spec import resolve

PHONE = "memory_gb=8,bandwidth_gb_s=50,tflops=2,layer_us=200"


def every_shape(flops, served=0):
    """With the preset corpus's heads of 64, in pairs, at a context of 4,096 and on the phone."""
    pairs = itertools.product(range(128, 8000, 64), range(1, 200))
    t = pd.DataFrame(pairs, columns=["width", "layers"])
    t["parameters"] = 12 * t.layers * t.width**2 + 8000 * t.width
    t["tokens"] = (flops - 2 * t.parameters * served) / 6 / t.parameters
    t["cache_mb"] = 2 * 2 * t.layers * 64 * (t.width / 128).round() * 4096 / 1e6
    t["memory_mb"] = 2 * t.parameters / 1e6 + t.cache_mb
    t["token_ms"] = t.memory_mb / 50 + 0.2 * t.layers
    return t[t.tokens > 0].assign(loss=known)


@pytest.mark.parametrize(
    ("options", "within", "binds"),
    [
        ({"max_parameters": 4e8}, "parameters <= 4e8", {"parameters"}),
        ({"max_cache_mb": 150}, "cache_mb <= 150", {"cache_mb"}),
        ({"max_token_ms": 22, "max_parameters": 1e10}, "token_ms <= 22", {"token_ms"}),
        ({"target": PHONE.replace("=8", "=0.9")}, "memory_mb <= 900", {"memory_gb"}),
        ({"max_parameters": 4e8, "max_token_ms": 30}, "parameters <= 4e8", {"parameters"}),
        ({"serve_tokens": 3e10}, "width > 0", set()),
    ],
)
def test_the_choice_is_that_of_a_plain_search(tmp_path, options, within, binds):
    facts, _ = run(tmp_path, models(), flops=1e20, context=4096, **{"target": PHONE} | options)
    shapes = every_shape(1e20, options.get("serve_tokens", 0))
    expected = shapes.loc[shapes.query(within).loss.idxmin()]
    for name in ("width", "layers", "parameters", "tokens", "cache_mb", "token_ms"):
        assert facts["best"][name] == pytest.approx(expected[name], rel=1e-6)
    assert set(facts["binding"]) == binds
    assert facts["cost_of_limits"] == pytest.approx(expected.loss / shapes.loss.min() - 1, abs=2e-4)

    (planned,) = expand(wideattn.load_study(tmp_path / "law/best.toml", {"data.length": 4096}))
    cache = 2 * counts.cache_entries(resolve(planned).architecture) / 1e6
    assert cache == pytest.approx(facts["best"]["cache_mb"])
    assert 0.99 < counts.parameters(resolve(planned).architecture) / expected.parameters <= 1


def test_a_tie_that_writes_much_faster_is_named(tmp_path):
    facts, said = run(tmp_path, models(), flops=1e20, context=4096, target=PHONE, margin=0.02)
    ties = pd.read_csv(tmp_path / "law/valley.csv").query("as_good")
    fastest = ties.loc[ties.token_ms.idxmin()]
    gain = facts["best"]["token_ms"] / fastest.token_ms
    assert f"of width {fastest.width:,.0f}, would write {gain:.1f} times as fast." in said


@pytest.mark.parametrize("most", [5e8, 6e8, 7e8])
def test_without_an_effect_of_shape_a_limit_still_leaves_the_depth_to_time(tmp_path, most):
    table = models().assign(loss=of_size)
    best = run(tmp_path, table, flops=1e21, max_parameters=most)[0]["best"]
    assert 0.9 * most <= best["parameters"] <= most
    assert best["aspect_ratio"] > 0.7 * (table.width / table.layers).max()


@pytest.mark.parametrize(
    "limits", [{"max_parameters": 1e6}, {"max_token_ms": 0.1, "max_cache_mb": 0.1}]
)
def test_limits_that_nothing_meets_are_refused_with_the_nearest_that_can_be(tmp_path, limits):
    with pytest.raises(UserError, match="The nearest that can be met") as refusal:
        run(tmp_path, models(), flops=1e20, target=PHONE, **limits)
    named = re.findall(r"--(max-[a-z-]+) (\S+\d)", str(refusal.value))
    nearest = {flag.replace("-", "_"): float(value) for flag, value in named}
    assert nearest.keys() == limits.keys()
    assert run(tmp_path, models(), flops=1e20, target=PHONE, **nearest)[0]["binding"]


@pytest.mark.parametrize("options", [{"flops": 1e26}, {"flops": 1e10}, {"serve_tokens": 1e15}])
def test_an_answer_far_from_the_data_is_refused(tmp_path, options):
    with pytest.raises(UserError, match="support no answer"):
        run(tmp_path, models(), **{"flops": 1e20} | options)
    assert not (tmp_path / "law").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flops": None, "max_parameters": 1e9}, "needs --flops"),
        ({"max_token_ms": 5}, "needs a --target"),
        ({"max_cache_mb": float("nan")}, "must be a positive number"),
        ({"target": "phone"}, "describe a device"),
        ({"target": "memory_gb=8e9,bandwidth_gb_s=50,tflops=2"}, "does not describe a device"),
    ],
)
def test_a_question_that_makes_no_sense_is_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path, models(), **{"flops": 1e20} | options)


def test_no_more_than_four_passes_over_the_text_are_advised():
    study = wideattn.load_study("corpus")
    recipe = Recipe(study, study.model.proportions._replace(outer_rows=8000), corpus_tokens=2e9)
    fit = Fit(files.completed(models()))
    search = Search(fit, recipe, devices.named(None), 1e20, 2048, {})
    assert 7.99e9 < search.best.tokens <= 8e9
    free = every_shape(1e20).nsmallest(1, "loss").tokens.item()
    said = " ".join(words.of_the_choice(search, search.valley(0.005), 0.005))
    needed = re.search(r"needs ([\d,]+) tokens of text", said)[1]
    assert float(needed.replace(",", "")) == pytest.approx(free / 4)
    for flops in np.geomspace(1e20, 1e23, 7):
        search = Search(fit, recipe, devices.named(None), flops, 2048, {})
        search.check()
        assert search.binding == ["text"] and search.best.tokens <= 8e9
    assert "of the budget can be spent" in str(words.of_the_choice(search, search.valley(0), 0))


@pytest.mark.parametrize("preset", ["corpus-small", "ladder-small", "lm-small"])
def test_the_chosen_study_is_short_and_has_no_more_weights_than_were_chosen(tmp_path, preset):
    whole = wideattn.load_study(preset, {"data.path": 'my "texts"', "train.clip": 0.5})
    recipe = Recipe(expand(whole)[0].study, whole.proportions)
    row = pd.Series({"width": 192, "layers": 5, "parameters": 2.6e6, "tokens": 1e7})
    study = recipes.study_for(row, recipe)
    (tmp_path / "best.toml").write_text(text := recipes.as_toml(study))
    (planned,) = expand(wideattn.load_study(tmp_path / "best.toml"))
    assert planned.study == expand(study)[0].study and len(text.splitlines()) < 20
    assert 0.98 * 2.6e6 < counts.parameters(resolve(planned).architecture) <= 2.6e6


@pytest.mark.slow
def test_this_machine_is_profiled_for_the_time_of_a_token(tmp_path):
    small = models(sizes=(3e4, 1e5, 3e5), ratios=(8, 24, 96))
    small = small.assign(parameters=lambda t: t.parameters - 7900 * t.width)
    small["loss"] = 20 / small.parameters**0.2 + 20 / small.tokens**0.18 + 0.5 / small.layers
    facts, said = run(tmp_path, small, flops=1e14, target="here", context=64)
    best = facts["best"]
    assert "from a profile" in said and 0 < best["token_ms"] < np.inf
    assert 1e3 * best["memory_gb"] - best["cache_mb"] == pytest.approx(4e-6 * best["parameters"])
