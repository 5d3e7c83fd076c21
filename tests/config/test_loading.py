import re

import pytest

from tests.studies import TINY, tiny
from wideattn import load_study
from wideattn.config.blind_spots import blind_spots
from wideattn.config.keys import to_toml
from wideattn.config.loading import PRESETS, parse_overrides
from wideattn.config.sweep import expand
from wideattn.system.errors import UserError

FILES = [*PRESETS.glob("*.toml"), *(TINY.parents[1] / "experiments").rglob("*.toml")]
STUDIES = [file for file in FILES if file.stem != "automaton"]


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: file.stem)
def test_every_shipped_study_reads_back_from_its_printed_form(file, tmp_path):
    study = load_study(file)
    (tmp_path / "printed.toml").write_text(to_toml(study))
    assert load_study(tmp_path / "printed.toml") == study


def test_extends_and_data_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "reviews").mkdir()
    (tmp_path / "base.toml").write_text('extends = "demo"\ndata.path = "reviews"\ntrain.steps = 7')
    (tmp_path / "child.toml").write_text('extends = "base.toml"\ntotal_heads = 6')
    study = load_study(tmp_path / "child.toml")
    assert (study.name, study.train.steps, study.data.path) == ("child", 7, f"{tmp_path}/reviews")
    assert list(map(str, study.family)) == ["6x1", "3x2", "2x3", "1x6"]


def test_a_file_saved_on_windows_is_the_same_study(tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY.read_text(), "utf-8-sig", newline="\r\n")
    assert load_study(tmp_path / "tiny.toml") == tiny()


def test_set_takes_toml_or_a_bare_word():
    given = ["seeds=[0,1]", "model.pool=mean", "shapes=[2x1, 1x2]", "data.path=a=b.tar"]
    assert list(parse_overrides(given).values()) == [[0, 1], "mean", ["2x1", "1x2"], "a=b.tar"]


def test_a_sweep_is_crossed_with_shapes_and_seeds():
    runs = expand(tiny({"sweep": {"model.width": [8, 16], "train.learning_rate": [0.1, 0.2]}}))
    assert len({run.name for run in runs}) == 16
    assert all(run.study.model.width == run.point["model.width"] for run in runs)


def test_a_types_options_touch_only_its_own_runs():
    sweep = {"model.attention": ["softmax", "local"], "model.local.block": [4, 8]}
    runs = expand(tiny({"sweep": sweep, "shapes": ["1x2"], "seeds": [0]}))
    assert [run.study.model.local.block for run in runs] == [50, 4, 8]


@pytest.mark.parametrize(
    ("overrides", "warnings"),
    [
        ({}, 0),
        ({"model.attention": "local"}, 1),
        ({"model.attention": "local", "model.pool": "mean"}, 0),
        ({"model.attention": "bigbird"}, 1),
        ({"model.attention": "bigbird", "model.pool": "mean", "data.length": 447}, 1),
        ({"model.attention": "bigbird", "shapes": ["6x8"]}, 0),
        ({"model.attention": "longformer", "model.pool": "mean", "data.length": 256}, 1),
    ],
)
def test_blind_spots(overrides, warnings):
    assert len(blind_spots(expand(load_study("imdb-byte", overrides)))) == warnings


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"train.step": 5}, "Did you mean train.steps"),
        ({"dropout": 0}, "Did you mean model.dropout"),
        ({"train.steps": "many"}, 'train.steps = "many"'),
        ({"train.learning_rate": float("nan")}, "train.learning_rate"),
        ({"shapes": ["6by8"]}, '"6by8" is not a shape'),
        ({"shapes": ["2x2", "1x2"]}, "4x1, 2x2, 1x4"),
        ({"shapes": ["3x2", "2x3"], "hold": "heads+mlp", "model.mlp_dim": 5}, "multiple of 2"),
        ({"model.attention": "flash"}, "softmax, local, sparse"),
        ({"model.attention": "local", "model.linformer.rank": 8}, "an option of linformer"),
        ({"model.local.rank": 8}, "Did you mean model.local.block"),
        (
            {"model": {"attention": "bigbird", "causal": True, "pool": "mean"}},
            "bigbird attention cannot",
        ),
        ({"data.path": ""}, "data.path"),
        ({"train.steps": 5, "train.epochs": 1}, "Keep one"),
        ({"seeds": [1, 1]}, "listed twice"),
        ({"compare.reference": "4x4"}, "not among the shapes"),
        ({"model.causal": True}, "model.pool = mean"),
        ({"train.accumulate": 3}, "must divide train.batch"),
        ({"sweep": {"data.task": ["listops"]}}, "cannot be swept"),
        ({"sweep": {"model.width": [8, -2]}}, "model.width = -2"),
    ],
)
def test_a_mistake_is_named(overrides, message):
    with pytest.raises(UserError, match=re.escape(message)):
        tiny(overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [("shapes = [", "as TOML"), ('extends = "bad.toml"', "extends itself"), ("", "set one of")],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_study(tmp_path / "bad.toml")


@pytest.mark.parametrize(
    ("preset", "changes"),
    [
        ("corpus", {"parameters": 1e18}),
        ("corpus", {"parameters": 1e13, "depths": [1]}),
        ("corpus", {"train.tokens": 1e30}),
        ("corpus", {"train.tokens": 1e16}),
        ("corpus", {"data.vocabulary": 16_000_000}),
        ("imdb-word", {"data.vocabulary": 16_000_000}),
        ("ladder", {"sizes": [1e6, 1e18]}),
        ("demo", {"model.width": 1_000_000_000}),
        ("demo", {"model.width": 2**17, "model.mlp_dim": 2**24}),
        ("demo", {"shapes": ["1000000x1"]}),
        ("demo", {"train.steps": 10**12}),
        ("demo", {"data.train_examples": 10**9}),
        ("demo", {"train.batch": 10**9}),
        ("demo", {"seeds": list(range(10**6))}),
        ("demo", {"seeds": list(range(1000)), "sweep.train.warmup": list(range(1000))}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_absurd_size_is_refused_in_a_short_message_with_its_limit(preset, changes):
    with pytest.raises(UserError, match="limit") as refusal:
        load_study(preset, changes)
    assert len(str(refusal.value)) < 250
