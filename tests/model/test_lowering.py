"""JAX checks a fused kernel's lengths, types and blocks as it lowers, which needs no device."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import wideattn
from tests.model.lowering import kernel_in, kernels_of_tiny, planned
from tests.studies import TINY
from wideattn.config.sweep import expand
from wideattn.model.attention import kernels

FUSED = {"gpu": "cudnn", "tpu": "splash"}
PRESETS = sorted(file.stem for file in Path(wideattn.__file__).parent.glob("presets/*.toml"))


@pytest.mark.parametrize("platform", FUSED)
def test_an_odd_length_lowers_with_the_fused_kernel(platform):
    assert kernels_of_tiny({}, platform) == [FUSED[platform]] * 2


@pytest.mark.slow
@pytest.mark.parametrize("platform", FUSED)
@pytest.mark.parametrize(
    "settings",
    [
        {"model.causal": True, "model.pool": "mean", "model.positions": "rotary"},
        {"model.block": "shaped", "model.remat": True},
        {"train.accumulate": 2, "train.steps_per_call": 4, "model.loop.repeats": 2},
    ],
    ids=["causal-rotary", "shaped-remat", "loops"],
)
def test_variants_lower_with_the_fused_kernel(settings, platform):
    assert kernels_of_tiny(settings, platform) == [FUSED[platform]] * 2


@pytest.mark.slow
@pytest.mark.parametrize("platform", FUSED)
def test_meshes_lower_with_the_fused_kernel(platform):
    meshes = [{"data": 8}, {"fsdp": 2, "tensor": 2, "pipeline": 2}]
    cases = json.dumps([({"mesh": mesh}, platform) for mesh in meshes])
    line = [sys.executable, "-m", "tests.model.lowering", cases]
    done = subprocess.run(line, capture_output=True, text=True, cwd=TINY.parents[1])
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [[FUSED[platform]] * 2] * len(meshes)


@pytest.fixture(scope="module")
def lowered():
    """Several presets share a model, which is lowered once."""
    return set()


@pytest.mark.slow
@pytest.mark.parametrize("platform", FUSED)
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_lowers(preset, platform, lowered):
    runs = sorted(expand(wideattn.load_study(preset)), key=lambda run: run.shape)
    widest, deepest = runs[0], runs[-1]
    without_dropout = expand(wideattn.load_study(preset, {"model.attention_dropout": 0}))
    fused = max(without_dropout, key=lambda run: run.shape)
    assert kernels.used(*planned(fused, platform), training=True) == FUSED[platform]

    programs = [(run, training) for run in (deepest, widest) for training in (True, False)]
    for run, training in [*programs, (fused, True)]:
        key = planned(run, platform), run.study.train.batch, training
        if key not in lowered:
            kernel_in(run, platform, training)
            lowered.add(key)
