"""The real step, compiled for GPUs that are not here. The compiler's output is deterministic."""

import importlib.util

import pandas as pd
import pytest

from tests.language import checkpoints
from tests.studies import cli, sets
from wideattn.profiling import hlo

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not importlib.util.find_spec("jax_cuda12_plugin"), reason="run by make gpu-compile-check"
    ),
]


@pytest.fixture
def plan(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # the other tests' flags turn optimisation off

    def planned(preset, target, *settings):
        done = cli("plan", preset, "--target", target, "--out", tmp_path, *sets(*settings))
        assert done.returncode == 0, done.stderr
        assert "compiled, not run" in done.stdout
        assert "rematerialization" not in done.stderr
        (row,) = pd.read_csv(tmp_path / "plan.csv").itertuples()
        return row, (tmp_path / f"{row.shape}.hlo").read_text()

    return planned


def test_the_papers_deep_shape_stays_under_its_ceiling(plan):
    row, program = plan("imdb-byte-fused", "h100-1", "shapes=[6x8]")
    assert (row.kernel, "__cudnn$fmha" in program) == ("cudnn", True)
    assert 4e9 < row.bytes_moved < 23e9
    assert row.most_flops_utilisation > 0.5
    assert 0 < row.least_inference_ms < row.least_batch_inference_ms < row.least_step_ms


def test_a_language_model_stays_under_its_ceiling(plan, tmp_path):
    (tmp_path / "book.txt").write_text("Call me anything. " * 20_000)
    plain = "hold=params", "model.qk_norm=false", "train.optimiser=adamw", "train.clip=0"
    row, _ = plan("lm", "h100-1", "depths=[4]", f"data.path={tmp_path / 'book.txt'}", *plain)
    assert 4e9 < row.bytes_moved < 27e9


def test_a_billion_weights_with_a_large_vocabulary_fit_and_keep_eight_gpus_busy(plan):
    row, program = plan(
        "corpus", "h100-8", "parameters=1.07e9", "depths=[16]", "data.vocabulary=128000"
    )
    assert 0.95e9 < row.parameters < 1.15e9
    assert (row.fits, row.kernel, row.most_flops_utilisation > 0.5) == (True, "cudnn", True)
    assert row.collective_bytes < 5 * row.parameters  # Muon adds no sums over the mesh
    assert "[32768,128000]" not in program and "[16,2048,128000]" not in program


@pytest.mark.parametrize(("target", "fsdp"), [("a100-8", 2), ("h200-16", 4)])
def test_on_a_mesh_the_blocks_gradients_are_reduce_scattered(plan, target, fsdp):
    _, text = plan("imdb-byte-fused", target, "shapes=[2x8]", f"mesh.fsdp={fsdp}", "mesh.tensor=2")
    scattered = sum(
        times * one.size
        for one, times, _ in hlo.Program(text).executed(within_fusions=True)
        if one.opcode.removesuffix("-done") == "reduce-scatter"
    )
    matrices = 2 * (4 * 512 * 512 + 2 * 512 * 2048)
    assert scattered >= 2 * matrices / (2 * fsdp)  # in bfloat16, on one chip


def test_healing_eight_billion_weights_fits_and_forms_no_whole_logits(tmp_path, monkeypatch):
    """Llama 3.1 8B's sizes. Its weights are holes in a file, which take no space."""
    monkeypatch.delenv("XLA_FLAGS")
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
    sizes |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    checkpoints.hollow(
        tmp_path / "source", vocab_size=128256, max_position_embeddings=8192, **sizes
    )
    settings = f"model.pretrained={tmp_path / 'source'}", "shapes=[28x32]", "model.remat=true"
    settings += "data.length=2048", "train.batch=32", "train.tokens=1e9"
    done = cli("plan", "reshape", "--target", "h100-8", "--out", tmp_path, *sets(*settings))
    assert done.returncode == 0, done.stderr
    row = pd.read_csv(tmp_path / "plan.csv").set_index("shape").loc["28x32"]
    assert (row.fits, row.source) == (True, "compiled, not run") and 1 < row.least_hours < 10
    program = (tmp_path / "28x32.hlo").read_text()
    assert "[8192,128256]" not in program and "[4,2048,128256]" not in program
