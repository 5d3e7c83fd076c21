"""The law of shape, on losses that a known law made, and on published ones."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import wideattn
from tests.scaling.tables import known, models, noisy, of_size, run
from wideattn.config.sweep import expand
from wideattn.model import counts
from wideattn.results.law import fit
from wideattn.scaling import files
from wideattn.system.errors import UserError
from wideattn.training.spec import resolve


def test_a_known_law_is_found_and_predicts_and_chooses_as_it_would(tmp_path):
    asked = models(sizes=[3e9]).drop(columns="loss").assign(note="=mine")
    asked.to_csv(tmp_path / "asked.csv", index=False)
    facts, said = run(tmp_path, models(), predict=str(tmp_path / "asked.csv"), flops=1e21)
    assert facts["coefficients"]["delta"] == pytest.approx(0.49, abs=0.01)
    assert facts["shape_matters"] is True
    errors = facts["held_out"]["mean_error"]
    assert facts["held_out"]["rows"] == 9
    assert errors["with_shape"] < 1e-3 < errors["without_shape"]
    found = pd.read_csv(tmp_path / "law/predictions.csv")
    np.testing.assert_allclose(found.predicted, known(asked), rtol=1e-3)
    assert set(found.note) == {"'=mine"} and "times the most parameters" in said
    assert "nan" not in said

    grid = pd.DataFrame(
        itertools.product(range(256, 8000, 32), range(2, 200)), columns=["width", "layers"]
    )
    grid["parameters"] = 12 * grid.layers * grid.width**2 + 8000 * grid.width
    grid["tokens"] = 1e21 / 6 / grid.parameters
    best = facts["best"]
    assert known(pd.Series(best)) == pytest.approx(known(grid).min(), rel=1e-4)
    ratios = (grid.width / grid.layers)[known(grid) <= 1.005 * known(grid).min()]
    good = pd.read_csv(tmp_path / "law/valley.csv").query("as_good").aspect_ratio
    np.testing.assert_allclose([good.min(), good.max()], [ratios.min(), ratios.max()], rtol=0.25)

    assert len((tmp_path / "law/best.toml").read_text().splitlines()) < 10
    (planned,) = expand(wideattn.load_study(tmp_path / "law/best.toml"))
    config, train = resolve(planned).architecture, resolve(planned).train
    assert (config.width, config.layers) == (best["width"], best["layers"])
    assert counts.block_weights(config) == pytest.approx(12 * config.layers * config.width**2, 0.02)
    assert train.steps * train.batch * config.length == pytest.approx(best["tokens"], rel=1e-3)


def test_on_a_target_the_shapes_are_timed_and_an_edited_study_is_kept(tmp_path):
    _, said = run(tmp_path, models(), flops=1e19, target="v5e-8")
    shapes = pd.read_csv(tmp_path / "law/shapes.csv")
    assert (shapes.least_chip_hours > 1e19 / 197e12 / 3600 / 2).all() and "one v5e" in said
    (study := tmp_path / "law/best.toml").write_text(study.read_text() + "# Mine.\n")
    with pytest.raises(UserError, match="has been edited"):
        run(tmp_path, models())


def test_a_row_far_from_the_data_gets_no_prediction(tmp_path):
    rows = models(sizes=[1e9, 4e11], ratios=[64], budgets=[20]).assign(loss=None, place="Rome")
    rows.to_csv(file := tmp_path / "asked.csv", index=False)
    _, said = run(tmp_path, models(), predict=str(file))
    found = pd.read_csv(tmp_path / "law/predictions.csv")
    assert found.predicted.notna().tolist() == [True, False] and set(found.place) == {"Rome"}
    assert "asked.csv, line 3" in said and "nan" not in said


def test_two_counts_of_tokens_do_not_say_how_to_spend_compute(tmp_path):
    table = pd.concat(models(budgets=[1]).assign(tokens=count) for count in (1e11, 3e11))
    with pytest.raises(UserError, match="3 counts of tokens"):
        run(tmp_path, table.assign(loss=known(table)), flops=1e20)


@pytest.mark.slow
def test_intervals_cover_about_95_percent(monkeypatch):
    monkeypatch.setattr(fit, "_RESAMPLES", 20)
    rng, covered = np.random.default_rng(0), []
    for _ in range(25):
        larger = noisy(models(sizes=[1.8e9]), rng)
        found = fit.Fit(files.completed(noisy(models(), rng))).predictions(larger)
        covered += larger.loss.between(found.low, found.high).tolist()
    print(f"{np.mean(covered):.1%} of {len(covered)} are covered")
    assert 0.92 < np.mean(covered) < 0.985


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (models(sizes=(2e7, 6e8)), "2 size"),
        (models(sizes=np.geomspace(2e7, 2e9, 9), ratios=[16]), "shape cannot be told from size"),
        (models(budgets=[20]), "take at least 8 in 15"),
        (models().assign(tokeniser=lambda t: t.layers % 2), "more than one tokeniser"),
    ],
)
def test_what_cannot_support_a_fit_is_refused(tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path, table)
    assert not (tmp_path / "law").exists()


def test_with_one_budget_a_model_it_predicts_only_for_such_budgets(tmp_path):
    ladder = {"sizes": np.geomspace(2e7, 6e8, 6), "budgets": [20]}
    for name, each in (("alike", 20), ("longer", 200)):
        models(sizes=[1e9], budgets=[each]).to_csv(tmp_path / f"{name}.csv", index=False)
    facts, said = run(tmp_path, models(**ladder), predict=str(tmp_path / "alike.csv"))
    found = pd.read_csv(tmp_path / "law/predictions.csv")
    np.testing.assert_allclose(found.predicted, found.loss, rtol=0.01)
    assert "D" not in facts["coefficients"] and "holds only for budgets like these" in said
    for options in ({"flops": 1e20}, {"predict": str(tmp_path / "longer.csv")}):
        with pytest.raises(UserError, match="cannot speak of other budgets"):
            run(tmp_path, models(**ladder), **options)


def test_without_an_effect_of_shape_it_gives_the_size_and_the_fastest_ratio_that_was_measured(
    tmp_path,
):
    table = noisy(models().assign(loss=of_size), np.random.default_rng(0), 0.004)
    facts, said = run(tmp_path, table, flops=1e20)
    assert facts["shape_matters"] is False and "A" not in facts["coefficients"]
    ratios, best = table.width / table.layers, facts["best"]
    assert 0.7 * ratios.max() < best["aspect_ratio"] <= ratios.max()
    sizes = pd.DataFrame({"parameters": np.geomspace(1e7, 1e11, 999)})
    lowest = of_size(sizes.assign(tokens=1e20 / 6 / sizes.parameters)).min()
    assert of_size(pd.Series(best)) == pytest.approx(lowest, rel=2e-3)
    assert "would settle it" in said and "would settle it" in " ".join(facts["notes"])
    largest = table[table.parameters > table.parameters.max() / 1.5]
    widest = largest.loc[(largest.width / largest.layers).idxmax()]
    named = f"the widest, such as {widest.layers:.0f} layers of width {widest.width:,.0f}."
    assert named in run(tmp_path, table)[1]


def test_the_ladder_that_it_suggests_is_no_wider_than_one_layer_allows(tmp_path):
    table = models(ratios=(16, 256, 2000)).assign(loss=of_size)
    facts, _ = run(tmp_path, noisy(table, np.random.default_rng(0), 0.0002, 0.0002))
    (words,) = (one for one in facts["notes"] if "may settle it" in one)
    widest = json.loads(words.split("`")[1].partition("=")[2])[-1]
    assert widest == pytest.approx((6e8 / 12) ** 0.5, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("law", "least", "most"), [(of_size, 0, 0.05), (known, 0.8, 1)])
def test_shape_is_found_where_it_matters_and_seldom_where_it_does_not(law, least, most):
    """The noise is that of Gemstones around their law: between models, and within one."""
    rng, table = np.random.default_rng(0), models().assign(loss=law)
    tables = (files.completed(noisy(table, rng, 0.0025, 0.0066)) for _ in range(200))
    found = np.mean([fit.Fit(one).effect.is_shown for one in tables])
    print(f"{found:.1%} of 200 tables show that shape matters")
    assert least <= found <= most


def test_other_files_are_not_written_over(tmp_path):
    (tmp_path / "law").mkdir()
    (tmp_path / "law/report.html").write_text("A study's.")
    with pytest.raises(UserError, match="is not from `wideattn scaling`"):
        run(tmp_path, models())


@pytest.mark.slow
def test_the_gemstones_are_fitted_as_published_without_jax(real_data, tmp_path):
    def scaling(*arguments):
        script = "import sys; sys.modules['jax'] = None; from wideattn.cli import main; main()"
        line = [sys.executable, "-c", script, "scaling", *arguments, "--out", tmp_path / "law"]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "law/law.json").read_text())

    file = real_data / "gemstones/published-fit.csv"
    gemstones = scaling(file, "--flops", "1e20")
    assert gemstones["rows"] == 770 and gemstones["huber_sum"] < 1.01 * 2.9497e-4
    for facts in (gemstones, scaling(real_data / "more/morph.csv.gz")):
        assert facts["shape_matters"] and facts["held_out"]["mean_error"]["with_shape"] < 0.01
    table = pd.read_csv(file)
    for name, rows in table.groupby(np.where(table.parameters < 7e8, "small.csv", "large.csv")):
        rows.to_csv(tmp_path / name, index=False)
    scaling(tmp_path / "small.csv", "--predict", tmp_path / "large.csv")
    found = pd.read_csv(tmp_path / "law/predictions.csv")
    assert abs(found.predicted / found.loss - 1).mean() < 0.01
    assert found.loss.between(found.low, found.high).mean() > 0.85
