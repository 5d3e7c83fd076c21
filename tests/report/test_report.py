import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from etils import epath
from scipy import stats

import wideattn
from tests.report.folders import made_up
from tests.studies import tiny
from wideattn.data.metrics import METRICS
from wideattn.report import publish
from wideattn.report.render import formats
from wideattn.report.render.document import Paragraph, Table
from wideattn.report.sections import classes
from wideattn.results.statistics import calibration_error
from wideattn.store import storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError


def reported(path, overrides, accuracies, **options):
    publish.report(made_up(path, tiny(overrides), accuracies, **options))
    return pd.read_csv(path / "comparison.csv"), (path / "report.md").read_text()


def test_each_shape_gets_its_verdict_against_the_deepest(tmp_path):
    test = {"12x1": 0.7, "6x2": 0.8, "4x3": 0.6, "3x4": 0.701, "2x6": 0.5, "1x12": 0.7}
    table, text = reported(tmp_path, {"total_heads": 12}, lambda run: (0.5, test[str(run.shape)]))
    assert table.verdict.tolist() == ["better", "worse", "equivalent", "not-learned", "equivalent"]
    assert table.difference.tolist() == pytest.approx([0.1, -0.1, 0.001, -0.2, 0])
    # A tenth of 2,000 examples differ, and there are five comparisons.
    assert table.high[0] - 0.1 == pytest.approx(2.5758 * (0.09 / 1999) ** 0.5, rel=1e-3)
    assert text.index("More accurate than 12x1: 6x2.") < text.index("## Accuracy")


def test_the_rate_is_tuned_per_shape_on_validation_never_on_test(tmp_path):
    def accuracies(run):
        best = run.study.train.learning_rate == {"2x1": 0.2, "1x2": 0.3}[str(run.shape)]
        return (0.9, 0.7) if best else (0.8, 0.95)

    table, text = reported(tmp_path, {"sweep.train.learning_rate": [0.1, 0.2, 0.3]}, accuracies)
    assert table[["train.learning_rate", "difference"]].to_numpy().tolist() == [[0.3, 0]]
    assert "rate of 1x2, 0.3, is at the edge" in text and "rate of 2x1" not in text
    assert "This verdict is not final" in text
    assert not json.loads((tmp_path / "recommendation.json").read_text())["final"]


@pytest.mark.parametrize(
    ("score", "headline"),
    [(0.9, "1x2 (which had more weights and FLOPs)."), (0.7, "accurate than 2x1: 1x2.")],
)
def test_a_verdict_says_what_was_equal_and_what_the_winner_had_more_of(tmp_path, score, headline):
    folder = made_up(tmp_path, tiny(), lambda run: [score if run.shape.layers == 1 else 0.8] * 2)
    for file in tmp_path.glob("runs/1x2-*/result.json"):
        more = {"parameters": 12, "step_flops": 54}
        file.write_text(json.dumps(json.loads(file.read_text()) | more))
    publish.report(folder)
    text = (tmp_path / "report.md").read_text()
    assert headline in text
    assert "with 1.33 times the weights, 2.00 times the FLOPs and the same tokens." in text
    assert pd.read_csv(tmp_path / "comparison.csv").flops_ratio[0] == 2


def test_one_seed_and_a_tie_at_the_baseline_are_said(tmp_path):
    table, text = reported(tmp_path, {"seeds": [0]}, lambda _: (0.7, 0.7), baseline=0.7)
    assert table.low.isna().all()
    assert "One seed gives no interval" in text
    assert "No shape beats the best baseline" in text


def test_runs_on_different_data_are_never_pooled(tmp_path):
    folder = made_up(tmp_path, tiny(), lambda _: (0.7, 0.7))
    record = tmp_path / "runs/1x2-seed1/run.json"
    record.write_text(record.read_text().replace('"f"', '"g"'))
    with pytest.raises(UserError, match="different data"):
        publish.report(folder)


def test_the_table_across_types_and_studies(tmp_path):
    gains = {"softmax": 0.0, "sparse": 0.05, "linear": 0.03}

    def accuracies(run):
        return 0.5, 0.7 + gains[run.study.model.attention] * (run.shape.layers == 1)

    sweep = {"sweep.model.attention": list(gains), "model.sparse.block": 4}
    first = made_up(tmp_path / "a", tiny(sweep), accuracies)
    second = made_up(tmp_path / "b", tiny({"data.task": "imdb-byte"}), lambda _: (0.5, 0.8))
    publish.summary([first, second], StudyFolder(epath.Path(tmp_path / "both")))
    text = (tmp_path / "both/report.md").read_text()
    assert "Over 4 cases, wide minus deep is +2.0 points (95%" in text
    assert "Without 1 blind spot, it is +1.0 points" in text
    assert "| listops | linear | +0.0 (−0.3 to +0.3) | +3.0 (" in text
    assert "re-implementation" in text and "missing: imdb-word, matching" in text


def test_users_text_stays_text(tmp_path):
    hostile = "=1+1 <script>$\\x{ & 5%_"
    _, text = reported(tmp_path, {"name": hostile, "sweep.data.path": [hostile]}, lambda _: (1, 1))
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page + text
    assert "&lt;script&gt;" in page
    assert "http" not in page.split("base64")[0]
    assert pd.read_csv(tmp_path / "results.csv")["data.path"][0] == f"'{hostile}"
    latex = formats.latex(Table("t", pd.DataFrame({"a": [hostile]}), ""))
    assert r"\$\textbackslash{}x\{ \& 5\%\_" in latex
    assert "<script>" not in formats.html("", [Table("t", pd.DataFrame({hostile: [1]}), "")])


def test_what_the_points_of_a_sweep_share_is_said_once(tmp_path):
    _, text = reported(tmp_path, {"sweep.model.pool": ["cls", "mean"]}, lambda _: (0.7, 0.7))
    assert text.count("Under hold") == text.count("the same budget of steps") == 1
    assert (tmp_path / "tables/accuracy.tex").read_text().count("commonest label") == 1


def test_a_clear_winner_is_not_called_the_cheapest_and_one_shape_is_held_to_nothing(tmp_path):
    _, text = reported(tmp_path / "two", {}, lambda run: [0.6 + 0.1 * run.shape.layers] * 2)
    assert "Use 2x1: it scores 80.0%, and every other model is shown to be over 1 point" in text
    _, text = reported(tmp_path / "one", {"shapes": ["1x2"]}, lambda _: (0.7, 0.7))
    assert "Under hold" not in text and "budget of steps" not in text


def test_a_buckets_path_is_never_made_local():
    assert str(storage.absolute(epath.Path("gs://bucket/x"))) == "gs://bucket/x"


def test_negative_numbers_stay_numbers_in_csv(tmp_path):
    storage.write_csv(epath.Path(tmp_path / "t.csv"), pd.DataFrame({"x": [-1.5], "y": ["-a"]}))
    assert (tmp_path / "t.csv").read_text() == "x,y\n-1.5,'-a\n"


def test_reports_import_no_jax():
    code = "import sys, wideattn.cli, wideattn.report.publish; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_with_a_metric_where_lower_is_better_the_verdict_turns_round(tmp_path, monkeypatch):
    monkeypatch.setitem(METRICS, "accuracy", METRICS["bits_per_byte"])
    folder = made_up(tmp_path, tiny(), lambda run: (0.5, 0.2 if run.shape.layers == 1 else 0.3))
    publish.report(folder)
    (row,) = pd.read_csv(tmp_path / "comparison.csv").itertuples()
    assert (row.verdict, round(row.difference, 3)) == ("better", -0.1)


def test_the_recommendation_comes_first_under_the_datas_name_and_diagnostics_are_folded(tmp_path):
    reported(tmp_path, {"data.path": "some/where/tickets.csv"}, lambda _: (0.9, 0.9))
    page = (tmp_path / "report.html").read_text().partition("<body>")[2]
    assert page.split()[:5] == ["<h1>Wide", "or", "deep", "on", "tickets.csv:"]
    first = page.partition("<details")[0]
    assert [first.count(tag) for tag in ("Use ", "<img", "<table", 'class="command"')] == [1] * 4
    assert page.index("<details") < page.index('alt="learning-curves"')


def test_a_baseline_far_behind_does_not_stretch_the_figure(tmp_path):
    made_up(tmp_path, tiny(), lambda _: (0.9, 0.9), baseline=0.89)
    (axes,) = wideattn.load_results(tmp_path).figure("accuracy").axes
    assert 85 < axes.get_ylim()[0] < 89


def test_the_calibration_error_is_the_gap_within_each_bin():
    chances, right = np.array([0.9] * 10 + [0.6] * 10), np.arange(20) % 10 < 7
    assert calibration_error(chances, right) == pytest.approx((0.2 + 0.1) / 2)


def test_the_worst_classes_and_pairs_are_named():
    table = pd.DataFrame({"label": np.arange(48) % 12, "prediction": np.arange(48) % 12})
    table.loc[[3, 15, 27, 5], "prediction"] = [4, 4, 0, 6]
    record = {"data": {"labels": list("abcdefghijkl")}}
    run = SimpleNamespace(predictions=table, record=record, run=SimpleNamespace(name="a run"))
    _, worst, pairs = classes.mistakes(run)
    assert worst.body() == [["d", "4", "25.0"], ["f", "4", "75.0"]]
    assert pairs.body()[0] == ["d", "e", "2"]


def test_our_commands_are_code_and_a_users_backticks_stay_text():
    blocks = [Paragraph("Run `wideattn profile` on the label `<b>`.")]
    assert "<code>wideattn profile</code> on the label `&lt;b&gt;`" in formats.html("", blocks)
    assert r"`wideattn profile` on the label \`\<b\>\`" in formats.markdown("", blocks)
    assert r"\label{tab:a}" in formats.latex(Table("a", pd.DataFrame({"x": [1]}), ""))


def test_a_study_that_cannot_decide_gives_the_command_that_adds_seeds(tmp_path):
    reported(tmp_path, {"seeds": [0]}, lambda _: (0.9, 0.9))
    first = (tmp_path / "report.md").read_text().partition("\n## ")[0]
    assert "cannot decide" in first and f"compare {tmp_path} --set 'seeds=[0,1,2]'" in first


@pytest.mark.parametrize(
    ("margin", "expected", "chosen"), [(0.001, "inconclusive", None), (0.003, "equivalent", "1x2")]
)
def test_agreeing_on_every_example_shows_only_what_so_many_examples_can(
    tmp_path, margin, expected, chosen
):
    table, text = reported(tmp_path, {"compare.margin": margin}, lambda _: (0.9, 0.9))
    never_differs = stats.binomtest(0, 2000).proportion_ci()
    assert (table.high[0], table.verdict[0]) == (pytest.approx(never_differs.high, 0.01), expected)
    found = json.loads((tmp_path / "recommendation.json").read_text())
    assert found["choice"] == chosen
    if not chosen:
        assert "More test examples would narrow it most." in text
        assert "--set compare.margin=0.0022" in text


def test_a_rare_class_widens_a_tie_in_balanced_accuracy_and_no_score_passes_1(tmp_path):
    folder = made_up(tmp_path, tiny({"compare.metric": "balanced_accuracy"}), lambda _: (1, 1))
    labels = (np.arange(2000) < 20).astype(int)
    for file in tmp_path.glob("runs/*/predictions.csv"):
        pd.read_csv(file).assign(label=labels, prediction=labels).to_csv(file, index=False)
    publish.report(folder)
    in_the_rare_class = stats.binomtest(0, 20).proportion_ci().high
    assert pd.read_csv(tmp_path / "comparison.csv").high[0] == pytest.approx(
        in_the_rare_class / 2, abs=1e-4
    )
    assert json.loads((tmp_path / "recommendation.json").read_text())["choice"] is None
    assert pd.read_csv(tmp_path / "scores.csv").high.max() == 1
