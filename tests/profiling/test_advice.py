import re

import pytest

from tests.studies import ONE_RUN, tiny
from wideattn import compare, load_study
from wideattn.model.attention import kernels
from wideattn.profiling import target


def warnings_of(preset, settings, chips="h100-1"):
    texts = (
        getattr(block, "text", "") for block in target.plan(load_study(preset, settings), chips)
    )
    return "\n".join(text for text in texts if text.startswith("Warning"))


@pytest.mark.parametrize("chips", ["h100-1", "v5e-8"])
def test_dropout_that_costs_the_fused_kernel_is_named_with_its_cost_and_its_cure(chips):
    found = warnings_of("imdb-byte", {}, chips)
    assert "set model.shared_attention_dropout = true" in found
    assert re.search(r"[\d.]+ GB for 6x8", found)
    assert "1x48" not in found  # it needs no kernel
    assert warnings_of("imdb-byte-fused", {}, chips) == ""


@pytest.mark.parametrize(
    ("key", "value"),
    [("model.dtype", "float32"), ("model.head_dim", 256), ("model.kernel", "blocked")],
)
def test_every_setting_that_costs_the_fused_kernel_is_named(key, value):
    found = warnings_of("imdb-byte", {key: value})
    assert key in found
    assert "model.shared_attention_dropout" in found


def test_compare_warns_of_a_lost_kernel_too(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(kernels.FUSED, "cpu", "cudnn")
    compare(tiny(ONE_RUN | {"shapes": ["2x1"]}), tmp_path)
    assert "set model.shared_attention_dropout = true" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("settings", "chips", "expected"),
    [
        ({"model.width": 130}, "h100-1", "model.width = 130 fills 68%"),
        ({"model.mlp_dim": 2044}, "h100-1", "model.mlp_dim = 2044 is no multiple of 8"),
        ({"mesh.tensor": 8}, "v5e-8", "model.head_dim / mesh.tensor = 64 fills 50%"),
    ],
)
def test_sizes_that_fill_tiles_badly_are_named(settings, chips, expected):
    assert expected in warnings_of("imdb-byte-fused", settings, chips)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"train.batch": 8192}, "train.accumulate"),
        ({"model.width": 16384, "model.mlp_dim": 32768, "train.batch": 8}, "mesh.fsdp"),
        ({"data.length": 65536, "train.batch": 8, "mesh.memory_gb": 5}, "model.remat"),
    ],
)
def test_the_remedy_for_a_shape_that_does_not_fit_makes_it_fit(settings, key):
    settings |= {"shapes": ["6x8"]}
    found = warnings_of("imdb-byte-fused", settings, "h100-8")
    remedy = dict(re.findall(r"(\w+\.\w+) = (\w+)", found.partition("6x8 does not fit.")[2]))
    assert key in remedy
    remedy = {key: value == "true" or int(value) for key, value in remedy.items()}
    assert warnings_of("imdb-byte-fused", settings | remedy, "h100-8") == ""


def test_a_shape_that_nothing_makes_fit_is_told_so():
    assert "not enough" in warnings_of("imdb-byte-fused", {"mesh.memory_gb": 0.01})
