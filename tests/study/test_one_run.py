"""`wideattn.train`, and the examples of docs/guides/library.md."""

import json
import re
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pandas as pd
import pytest

import wideattn
from tests import corpora
from tests.studies import ONE_RUN, TINY, curves_of, outcome, tiny
from wideattn.store.run_folder import RunFolder

OWN = "tests.model.own_types:"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out, rows = tmp_path_factory.mktemp("one") / "my-run", []
    return wideattn.train(tiny(), "1x2", out=out, on_metrics=rows.append), out, rows


def test_it_trains_as_compare_does(trained, tmp_path):
    run, out, _ = trained
    wideattn.compare(tiny(ONE_RUN), tmp_path)
    assert outcome(out) == outcome(tmp_path / "runs/1x2-seed0")
    assert run.result == wideattn.load_run(out).result


def test_on_metrics_gets_the_rows_of_the_file(trained):
    _, out, rows = trained
    assert rows == list(map(json.loads, (out / "metrics.jsonl").read_text().splitlines()))
    assert [row["step"] for row in rows if "validation_loss" in row] == [4, 8, 12]
    assert all(row["tokens_per_second"] > 0 for row in rows)
    assert {type(value) for row in rows for value in row.values()} == {int, float}
    (events,) = out.glob("events.out.*")
    assert events.read_bytes().count(b"tokens_per_second") == 12


def test_a_run_goes_on_from_its_checkpoint(trained, tmp_path):
    def fail(row):
        if row["step"] == 7:
            raise ConnectionError

    with pytest.raises(ConnectionError):
        wideattn.train(tiny(), "1x2", out=tmp_path, on_metrics=fail)
    rows = []
    wideattn.train(tiny(), "1x2", out=tmp_path, on_metrics=rows.append)
    assert [row["step"] for row in rows] == list(range(6, 13))
    assert outcome(tmp_path) == outcome(trained[1])


@pytest.mark.parametrize(
    ("changes", "shape", "seed", "message"),
    [
        ({}, "2x1", 0, "holds another run, 1x2-seed0"),
        ({}, "1x2", 1, "holds another run, 1x2-seed0"),
        ({"train.steps": 13}, "1x2", 0, "train.steps is 12 there and 13 here"),
        ({}, "1x2-attention=local", 0, "has no run"),
    ],
)
def test_another_run_is_refused_the_folder(trained, changes, shape, seed, message):
    before = outcome(trained[1])
    with pytest.raises(ValueError, match=message):
        wideattn.train(tiny(changes), shape, seed, trained[1])
    assert outcome(trained[1]) == before


@pytest.mark.parametrize("is_a_copy", [False, True])
def test_a_users_file_is_not_written_over(trained, tmp_path, is_a_copy):
    text = ((trained[1] / "config.toml").read_text() if is_a_copy else "") + "# mine\n"
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(ValueError, match="nothing was written over"):
        wideattn.train(tiny(), "1x2", out=tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == [text]


@pytest.mark.slow
def test_own_softmax_attention_has_the_built_in_ones_losses_in_a_llama(tmp_path):
    file = corpora.saved(tmp_path / "documents.jsonl", corpora.texts())
    names = ["softmax", OWN + "Plain", OWN + "Empty", OWN + "Unmasked"]
    studies = [corpora.study(file, {"model.attention": name}) for name in names]
    model = studies[0].model
    assert (model.block, model.positions, model.queries_per_key) == ("llama", "rotary", 2)
    for number, study in enumerate(studies[:3]):
        wideattn.train(study, "2x4", out=tmp_path / str(number))
    built_in, plain, empty = (curves_of(tmp_path / name) for name in "012")
    pd.testing.assert_frame_equal(plain, built_in, rtol=1e-4)
    pd.testing.assert_frame_equal(empty, built_in, check_exact=True)
    with pytest.raises(ValueError, match="lets a position see later ones"):
        wideattn.train(studies[3], "2x4", out=tmp_path / "leaky")


@pytest.mark.slow
def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock())
    names, page = {}, (TINY.parents[1] / "docs/guides/library.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    assert names["loss"] < 0.2  # from 1.4, which is chance
    logged = wandb.init().__enter__().log.call_args_list
    assert [call.args[0] for call in logged] == RunFolder(Path("tracked-run")).metrics()
    assert len(logged) == 100
