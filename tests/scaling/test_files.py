"""Tables of losses as people save them, and with the mistakes that people make."""

import numpy as np
import pandas as pd
import pytest

from tests.scaling.tables import models, noisy, run
from wideattn.results.law.screening import screened
from wideattn.scaling import files, numbers
from wideattn.system.errors import UserError

CLEAN = noisy(models(), np.random.default_rng(0)).round({"loss": 3})
NUMBERS = ["width", "layers", "parameters", "tokens", "loss"]


def read(folder, table, **how):
    table.to_csv(folder / "losses.csv", index=False, **how)
    fit, notes = screened(files.read([str(folder / "losses.csv")]))
    return fit.table[NUMBERS], " ".join(notes)


@pytest.mark.parametrize(("thousands", "mark"), [",.", ".,", " ,", "\u202f,", "'."])
def test_a_spreadsheets_file_reads_as_a_clean_one(tmp_path, thousands, mark):
    marks = str.maketrans({",": thousands, ".": mark})
    saved = pd.DataFrame(
        {k.title(): [f"{x:,}".translate(marks) for x in v] for k, v in CLEAN.items()}
    )
    found, notes = read(tmp_path, saved, sep=";", encoding="utf-8-sig")
    pd.testing.assert_frame_equal(found, CLEAN, check_dtype=False)
    assert not notes


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        *[("240.000", ".", 240), ("240.000", ",", 240_000), ("240,000", ".", 240_000)],
        *[("1,5E+09", ",", 1.5e9), ("1.234,00", ",", 1234), ("1,234.5", ".", 1234.5)],
        *[("1.500e9", ",", 1.5e9), ("12334080.000", ".", 12_334_080), (1024.0, ",", 1024)],
    ],
)
def test_a_count_is_read_by_the_tables_decimal_mark(cell, mark, value):
    assert numbers.count(cell, mark) == value


@pytest.mark.parametrize("loss", [9.0, 0.3, np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 22, 35])
def test_a_diverged_run_is_named_and_left_out(tmp_path, row, loss):
    found, notes = read(tmp_path, CLEAN.assign(loss=CLEAN.loss.mask(CLEAN.index == row, loss)))
    assert found.loss.tolist() == CLEAN.loss.drop(row).tolist()
    assert f"losses.csv, line {row + 2}" in notes


@pytest.mark.parametrize("total", [CLEAN.sum().to_dict(), {"width": "Total", "tokens": 1e12}])
def test_a_row_of_totals_is_named_and_left_out(tmp_path, total):
    found, notes = read(tmp_path, pd.concat([CLEAN, pd.DataFrame([total])]))
    assert len(found) == len(CLEAN) and "totals: losses.csv, line 38" in notes


def test_of_a_sweep_of_rates_each_models_best_counts(tmp_path):
    best = np.where(CLEAN.layers > 10, 1e-3, 2e-3)
    sweep = pd.concat(
        CLEAN.assign(LR=rate, loss=CLEAN.loss * (1 + 0.1 * np.log2(rate / best) ** 2))
        for rate in (5e-4, 1e-3, 2e-3)
    )
    found, notes = read(tmp_path, sweep)
    assert sorted(found.loss) == sorted(CLEAN.loss)
    assert f"In {(best == 2e-3).sum()} of those, the best rate is the lowest or" in notes


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.drop(columns="tokens"), "has no column tokens"),
        (CLEAN.assign(parameters="1,50,0"), 'line 2: parameters is "1,50,0"'),
        (CLEAN.assign(parameters=CLEAN.parameters / 1e6), "not in millions"),
        (CLEAN.assign(width=CLEAN.width.mask(CLEAN.index == 31, 107)), "line 33: .* mistyped"),
        (CLEAN.assign(tokens=CLEAN.tokens // 1000), "column tokens .* in thousands"),
        (CLEAN.assign(width=CLEAN.layers, layers=CLEAN.width), "width and layers seem to be swap"),
        (CLEAN.assign(tokens=CLEAN.parameters, parameters=CLEAN.tokens), "tokens seem to be swap"),
        (CLEAN.assign(loss=np.exp(CLEAN.loss)), "column loss .* perplexities"),
        (CLEAN.assign(flops=CLEAN.parameters * 6), "line 2: flops is"),
        (CLEAN.assign(loss=np.random.default_rng(0).permutation(CLEAN.loss)), "follow neither"),
        (CLEAN.assign(loss=1 / CLEAN.loss), "follow neither"),
        (CLEAN.assign(loss=3.0), "follow neither"),
    ],
)
def test_a_table_with_a_mistake_is_refused_with_its_cause(tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        run(tmp_path, table, flops=1e20)
    assert not (tmp_path / "law").exists()
