import pytest

from wideattn import load_study
from wideattn.config.keys import to_toml
from wideattn.config.loading import PRESETS
from wideattn.store import stored_study
from wideattn.system.errors import UserError


@pytest.mark.parametrize(
    ("preset", "key", "value"),
    [
        ("a5", "data.path", "elements.csv"),
        ("imdb-byte", "data.shrink", 2),
        ("imdb-byte", "data.text_column", "review"),
        ("imdb-byte", "data.tokens", "byte"),
        ("imdb-pairs", "data.vocabulary", 500),
        ("demo", "model.base_width", 64),
        ("demo", "model.loop.before", 1),
        ("demo", "model.compare_pairs", True),
        ("demo", "mesh.microbatches", 2),
        ("lm", "model.classifier_dim", 8),
    ],
)
def test_a_setting_that_does_nothing_is_named(preset, key, value, capsys):
    load_study(preset, {key: value})
    assert f"warning: {key} does nothing, since" in capsys.readouterr().err


def test_turning_such_a_setting_off_ends_the_warning(capsys):
    load_study("distil", {"train.teacher": "none", "train.augment": 0})
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("preset", sorted(file.stem for file in PRESETS.glob("*.toml")))
def test_a_preset_and_its_printed_form_warn_of_nothing(preset, tmp_path, capsys):
    (tmp_path / "copy.toml").write_text(to_toml(load_study(preset)))
    load_study(tmp_path / "copy.toml")
    assert capsys.readouterr().err == ""


def test_a_sweep_over_one_is_refused_but_a_stored_one_still_opens(tmp_path):
    with pytest.raises(UserError, match=r"sweep over data\.tokens would train identical runs"):
        load_study("imdb-byte", {"sweep.data.tokens": ["byte", "word"]})
    stored = stored_study.text_of(load_study("imdb-byte")) + '"data.tokens" = ["byte", "word"]\n'
    (tmp_path / "study.toml").write_text(stored)
    assert stored_study.read(tmp_path / "study.toml").sweep == {"data.tokens": ["byte", "word"]}


def test_a_sweep_that_matters_at_some_points_only_warns(capsys):
    sweep = {"model.parameterisation": ["standard", "completep"], "model.base_width": [32, 64]}
    load_study("demo", {"sweep": sweep})
    assert "sweep over model.base_width trains identical runs where" in capsys.readouterr().err
