"""The law of shape, on losses that a known law made, and on published ones."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from etils import epath

import wideattn
from wideattn.config.sweep import expand
from wideattn.model import counts
from wideattn.scaling import command, law, tables
from wideattn.system.errors import UserError
from wideattn.training.spec import resolve


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(law, "_RESAMPLES", 10)


def known(t):
    shape = 3 / t.width**0.22 + 0.8 / t.layers**0.48
    return shape + 440 / t.parameters**0.36 + 35_000 / t.tokens**0.49 + 1.5


def models(sizes=(2e7, 6e7, 2e8, 6e8), ratios=(16, 64, 256), budgets=(20, 60, 180)):
    rows = []
    for size, ratio, each in itertools.product(sizes, ratios, budgets):
        layers = round((size / 12 / ratio**2) ** (1 / 3))
        width = round((size / 12 / layers) ** 0.5)
        parameters = 12 * layers * width**2 + 8000 * width
        rows.append((width, layers, parameters, round(each * size)))
    table = pd.DataFrame(rows, columns=["width", "layers", "parameters", "tokens"])
    return table.assign(loss=known(table))


def run(folder, table, **options):
    table.to_csv(folder / "losses.csv", index=False)
    blocks = command.scaling([str(folder / "losses.csv")], epath.Path(folder / "law"), **options)
    return json.loads((folder / "law/law.json").read_text()), str(blocks)


def test_a_known_law_is_found_and_predicts_and_chooses_as_it_would(tmp_path):
    asked = models(sizes=[3e9]).drop(columns="loss").assign(note="=mine")
    asked.to_csv(tmp_path / "asked.csv", index=False)
    facts, said = run(tmp_path, models(), predict=str(tmp_path / "asked.csv"), flops=1e21)
    assert facts["coefficients"]["delta"] == pytest.approx(0.49, abs=0.01)
    errors = facts["held_out"]["mean_error"]
    assert facts["held_out"]["rows"] == 9
    assert errors["with_shape"] < 1e-3 < errors["without_shape"]
    found = pd.read_csv(tmp_path / "law/predictions.csv")
    np.testing.assert_allclose(found.predicted, known(asked), rtol=1e-3)
    assert set(found.note) == {"'=mine"} and "times the most parameters" in said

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

    (planned,) = expand(wideattn.load_study(tmp_path / "law/best.toml"))
    config, train = resolve(planned).architecture, resolve(planned).train
    assert (config.width, config.layers) == (best["width"], best["layers"])
    assert counts.block_weights(config) == pytest.approx(12 * config.layers * config.width**2, 0.02)
    assert train.steps * train.batch * config.length == pytest.approx(best["tokens"], rel=1e-3)


def test_on_a_target_the_shapes_are_timed_and_an_edited_study_is_kept(tmp_path):
    _, said = run(tmp_path, models(), flops=1e19, target="v5e-8")
    shapes = pd.read_csv(tmp_path / "law/shapes.csv")
    quickest = shapes.loc[shapes.least_token_ms.idxmin()]
    assert f"to write a token, it is width {quickest.width:,} with {quickest.layers} layers" in said
    assert (shapes.least_chip_hours > 1e19 / 197e12 / 3600 / 2).all()
    assert "do not trust this" in run(tmp_path, models(), flops=1e26)[1] and "trust" not in said
    (study := tmp_path / "law/best.toml").write_text(study.read_text() + "# Mine.\n")
    with pytest.raises(UserError, match="has been edited"):
        run(tmp_path, models())


def test_two_counts_of_tokens_do_not_say_how_to_spend_compute(tmp_path):
    table = pd.concat(models(budgets=[1]).assign(tokens=count) for count in (1e11, 3e11))
    with pytest.raises(UserError, match="3 counts of tokens"):
        run(tmp_path, table.assign(loss=known(table)), flops=1e20)


@pytest.mark.slow
def test_intervals_cover_about_95_percent(monkeypatch):
    monkeypatch.setattr(law, "_RESAMPLES", 20)
    rng, covered = np.random.default_rng(0), []

    def noisy(table):
        """Half of the variance is a model's own, and half is each run's."""
        table = tables._completed(table)
        own = rng.normal(size=len(table))[pd.factorize(table.model)[0]]
        return table.assign(loss=table.loss * np.exp(0.002 * (own + rng.normal(size=len(table)))))

    for _ in range(25):
        larger = noisy(models(sizes=[1.8e9]))
        found = law.Fit(noisy(models())).predictions(larger)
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
        (models().drop(columns="tokens"), "has no column tokens"),
        (models().assign(parameters="1,500,000"), 'line 2: parameters is "1,500,000"'),
        (models().assign(parameters=lambda t: t.parameters / 1e6), "not in millions"),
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
    assert "D" not in facts["coefficients"] and "holds only for such budgets" in said
    for options in ({"flops": 1e20}, {"predict": str(tmp_path / "longer.csv")}):
        with pytest.raises(UserError, match="cannot speak of other budgets"):
            run(tmp_path, models(**ladder), **options)


def test_a_spreadsheets_file_reads_as_a_clean_one(tmp_path):
    models().to_csv(tmp_path / "a.csv", index=False)
    saved = models().rename(columns=str.title)
    saved.to_csv(tmp_path / "b.csv", sep=";", index=False, encoding="utf-8-sig")
    clean, other = (tables.read([str(tmp_path / name)]).table for name in ("a.csv", "b.csv"))
    pd.testing.assert_frame_equal(clean, other)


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
    assert scaling(file, "--flops", "1e20")["huber_sum"] < 1.01 * 2.9497e-4
    table = pd.read_csv(file)
    for name, rows in table.groupby(np.where(table.parameters < 7e8, "small.csv", "large.csv")):
        rows.to_csv(tmp_path / name, index=False)
    scaling(tmp_path / "small.csv", "--predict", tmp_path / "large.csv")
    found = pd.read_csv(tmp_path / "law/predictions.csv")
    assert abs(found.predicted / found.loss - 1).mean() < 0.01
    assert found.loss.between(found.low, found.high).mean() > 0.85
