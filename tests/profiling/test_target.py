import importlib.util
import re

import pandas as pd
import pytest
from etils import epath

from tests.studies import TINY, cli, sets
from wideattn import load_study
from wideattn.profiling import target
from wideattn.profiling.chips import Cluster, chip_of
from wideattn.profiling.roofline import traffic_of as traffic
from wideattn.system.errors import UserError

PROGRAM = """
%below (p: s32[]) -> pred[] {
  %bound = s32[] constant(6)
}
%layer (p: s32[]) -> s32[] {
  %start = (bf16[4]{0}, bf16[8]{0}) all-gather-start(%x), dimensions={0}
  %done = bf16[8]{0:T(8)} all-gather-done(%start)
}
ENTRY %main (p: f32[2]) -> f32[2] {
  %loop = s32[] while(%p), condition=%below, body=%layer
  %sum = (f32[2,5]{1,0}, f32[]) all-reduce(%a, %b), to_apply=%add
}
"""


def test_collectives_in_a_loop_count_once_a_trip():
    assert traffic(PROGRAM) == ({"all-gather": 6, "all-reduce": 1}, 6 * 16 + 44)


def test_targets_count_chips_as_their_makers_do():
    names = ["v5e-16", "v5litepod-16", "v4-32", "H100-8", "a100-80gb"]
    assert [Cluster.parse(name).chips for name in names] == [16, 16, 16, 8, 1]
    assert (chip_of("TPU v5").name, chip_of("TPU v5 lite").name, chip_of("cpu")) == (
        "v5p",
        "v5e",
        None,
    )
    for name, message in (("v9-8", "Unknown --target"), ("v5e-12", "v5e-16")):
        with pytest.raises(UserError, match=message):
            Cluster.parse(name)


def test_a_gpu_is_planned_by_formula_and_says_so(empty_cache, tmp_path):
    study = load_study("imdb-byte", {"shapes": ["6x8"], "mesh.pipeline": 2, "mesh.microbatches": 4})
    summary, memory, time, data, *_ = target.plan(study, "h100-8", out=tmp_path / "plan")
    assert memory.cells[["fits", "pipeline idle"]].to_numpy().tolist() == [["yes", "20%"]]
    # 25.0M multiply-adds a token, on 8 chips that are busy four fifths of the time.
    bound = pytest.approx(1e3 * 6 * 25.0e6 * 32 * 1001 / (8 * 989e12 * 0.8), rel=0.01)
    assert float(time.cells["step, ms, at least"][0]) == bound
    assert "by formula, not run" in summary.text
    assert "wideattn[cuda-compiler]" in memory.caption
    assert "NOT CHECKED" in data.text

    assert [file.name for file in (tmp_path / "plan").glob("[!.]*")] == ["plan.csv"]
    row = pd.read_csv(tmp_path / "plan/plan.csv").iloc[0]
    assert (row["shape"], row.kernel, row.least_step_ms) == ("6x8", "blocked", bound)
    assert pd.isna(row.bytes_moved)


def test_a_plan_for_this_machine_refuses_a_folder_that_it_would_not_write():
    done = cli("plan", TINY, "--out", "plan")
    assert (done.returncode, "--out needs --target" in done.stderr) == (2, True)


def test_a_gpu_offers_only_the_share_of_its_memory_that_jax_takes(monkeypatch):
    monkeypatch.setattr(target.estimates, "memory", lambda *_: 70e9)
    summary, table, *_ = target.plan(load_study("demo"), "h100-1")
    assert set(table.cells.fits) == {"no"}
    assert "85.5 GB, of which JAX takes 64.1 GB" in summary.text
    _, table, *_ = target.plan(load_study("demo", {"mesh.memory_gb": 75}), "h100-1")
    assert set(table.cells.fits) == {"yes"}


def test_missing_data_stops_a_plan():
    with pytest.raises(UserError, match="does not exist"):
        target.plan(load_study("imdb-byte", {"data.path": "absent"}), "h100-8")


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="run by make tpu-check")
@pytest.mark.parametrize("dropout", [0.1, 0], ids=["blocked", "splash"])
def test_the_tpu_compiler_takes_a_step_on_every_axis(dropout):
    mesh = sets("shapes=[2x2]", "mesh.fsdp=2", "mesh.tensor=2", "mesh.pipeline=2")
    done = cli(
        "plan", TINY, "--target", "v5e-16", *mesh, *sets(f"model.attention_dropout={dropout}")
    )
    assert done.returncode == 0, done.stderr
    assert "the TPU compiler's" in done.stdout
    assert re.search("2x2 .* yes .*all-reduce.*collective-permute", done.stdout)
    assert re.search(f"2x2 +{'blocked' if dropout else 'splash'} ", done.stdout)


def test_memory_is_counted_in_the_units_that_the_chips_have():
    gibibytes = {name: Cluster.parse(name).chip.memory / 2**30 for name in ("v5p-8", "a100")}
    assert gibibytes == {"v5p-8": 95, "a100": 40}


@pytest.mark.parametrize(
    ("name", "suggested"),
    [
        ("h100-8", "wideattn compare 'my study' --set mesh.platform=gpu --jobs 8"),
        ("h100-16", "python -m launch slurm 'my study' --gpus 1 --array 4"),
        ("v5e-16", "'my study' --type v5e-16 --independent"),
    ],
)
def test_a_plan_says_how_long_a_study_takes_and_how_to_run_it(name, suggested, tmp_path):
    settings = {"train.batch": 16, "train.schedule": "wsd", "sweep": {"train.steps": [10, 20]}}
    study = load_study(TINY, settings)
    blocks = target.plan(study, name, out=epath.Path(tmp_path), typed=["my study"])
    rows = pd.read_csv(tmp_path / "plan.csv")
    assert rows[["shape", "runs"]].to_numpy().tolist() == [["2x1", 4], ["1x2", 4]]
    steps = 2 * (10 + 20 - 8)  # for each seed, the longer run takes over the other's stable steps
    assert list(rows.least_hours) == pytest.approx(list(rows.least_step_ms * steps / 3.6e6))
    assert "they take at least" in blocks[0].text and suggested in blocks[-1].text
