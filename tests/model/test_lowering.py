"""JAX checks a fused kernel's lengths, types and blocks as it lowers, which needs no device."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

import wideattn
from tests.model.lowering import kernel_in, kernels_of_tiny, planned
from tests.studies import TINY
from wideattn.config.sweep import models_of
from wideattn.parallel import kernel_choice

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


@pytest.mark.slow
def test_a_billion_weights_with_a_large_vocabulary_lower_for_a_tpu():
    sizes = {"parameters": 1.07e9, "depths": [16], "data.vocabulary": 128_000}
    (run,) = models_of(wideattn.load_study("corpus", sizes))
    assert kernel_in(run, "tpu", training=True) == "splash"


def but_for_its_sizes(run, platform, training):
    """What a program's operations depend on. Only a fused kernel minds the sizes that are kept."""
    spec = planned(run, platform)
    a, execution = spec.architecture, spec.execution
    kernel = kernel_choice.used(a, execution, training)
    sizes = {"width", "mlp_dim", "classifier_dim", "heads", "layers", "vocabulary", "classes"}
    sizes |= {"ngram_rows", "embedding_std", "base_width", "base_depth", "scale_embeddings"}
    if kernel not in FUSED.values():
        sizes |= {"length", "head_dim"}
    if not training:
        sizes |= {"dropout", "attention_dropout", "token_dropout", "shared_attention_dropout"}
    return str(a.model_dump(exclude=sizes)), min(a.layers, 2), execution, kernel, training


@pytest.mark.slow
@pytest.mark.parametrize("platform", FUSED)
def test_every_preset_lowers(platform):
    programs = {}
    for preset in PRESETS:
        runs = sorted(models_of(wideattn.load_study(preset)), key=lambda run: run.shape)
        without_dropout = wideattn.load_study(preset, {"model.attention_dropout": 0})
        fused = max(models_of(without_dropout), key=lambda run: run.shape)
        assert FUSED[platform] in but_for_its_sizes(fused, platform, training=True), preset
        for run, training in [
            *itertools.product((runs[0], runs[-1]), (True, False)),
            (fused, True),
        ]:
            programs[but_for_its_sizes(run, platform, training)] = run, platform, training
    for case in programs.values():
        kernel_in(*case)
