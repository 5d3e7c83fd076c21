import json
import subprocess
import sys
from dataclasses import dataclass

import jax
import numpy as np
import pytest
from etils import epath

from tests import corpora
from tests.model.definitions import with_small_options
from tests.studies import TINY, programs_for, tiny
from wideattn import load_study
from wideattn.config.keys import to_toml
from wideattn.config.sweep import expand
from wideattn.model.settings.attention import NAMES
from wideattn.parallel.mesh import layout_on, own_device
from wideattn.parallel.sizes import Sizes, sizes_for
from wideattn.system.errors import UserError
from wideattn.training.checkpoints import Checkpoints

ALONE = {"mesh": {"data": 1}}


def simulated(*cases, program="simulate"):
    line = [sys.executable, "-m", f"tests.parallel.{program}", json.dumps(cases)]
    done = subprocess.run(line, capture_output=True, text=True, cwd=TINY.parents[1])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_mixed_mesh_trains_like_one_device_holds_shares_and_opens_on_one_cpu(tmp_path):
    mixed = {"mesh": {"fsdp": 2, "tensor": 2, "pipeline": 2}}
    alone, spread = simulated(("4x2", ALONE), ("4x2", mixed, str(tmp_path)))
    np.testing.assert_allclose(spread["losses"], alone["losses"], rtol=2e-6)
    for state in ("weights", "moments"):
        assert (
            spread[state]["blocks.attention.query"] == spread[state]["blocks.mlp_out.kernel"] == [8]
        )
        assert spread[state]["embedding.tokens"] == [2]
    assert spread["collectives"]["collective-permute"] and not alone["collectives"]

    programs = programs_for(expand(tiny({"shapes": ["4x2"]}))[0])
    with Checkpoints(epath.Path(tmp_path)) as checkpoints:
        weights = checkpoints.restore(programs.training.abstract_state).state.weights
    assert sum(np.abs(np.asarray(x, float)).sum() for x in weights.values()) == spread["sum"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "settings", "meshes"),
    [
        ("1x8", {}, [{"data": 8}, {"fsdp": 8}, {"tensor": 8}, {"fsdp": 2, "tensor": 2}]),
        ("1x8", {"model.dropout": 0}, [{"fsdp": 2, "tensor": 2}]),
        ("8x8", {}, [{"data": 8}, {"fsdp": 8}, {"tensor": 8}, {"pipeline": 8}]),
        ("4x2", {"model.pool": "mean", "train.accumulate": 2}, [{"pipeline": 2, "tensor": 2}]),
    ],
    ids=str,
)
def test_every_axis_trains_like_one_device(shape, settings, meshes):
    cases = [(shape, settings | mesh) for mesh in [ALONE, *({"mesh": mesh} for mesh in meshes)]]
    alone, *others = simulated(*cases)
    for mesh, spread in zip(meshes, others, strict=True):
        np.testing.assert_allclose(spread["losses"], alone["losses"], rtol=2e-6, err_msg=str(mesh))
        parts = np.prod([size for axis, size in mesh.items() if axis != "data"])
        assert spread["moments"]["blocks.mlp_in.kernel"] == [parts]


@pytest.mark.slow
@pytest.mark.parametrize("tied", [False, True])
def test_a_llama_with_grouped_queries_trains_and_scores_on_every_axis(tmp_path, tied):
    file = corpora.saved(tmp_path / "a.jsonl", corpora.texts())
    # An odd length, which the axes that share out the loss do not divide.
    settings = {"model.tie_embeddings": tied, "data.length": 15, "train.batch": 16}
    meshes = [{"data": 1}, {"fsdp": 2, "tensor": 2, "pipeline": 2}, {"data": 4, "fsdp": 2}]
    cases = (settings | {f"mesh.{axis}": size for axis, size in one.items()} for one in meshes)
    alone, *others = simulated(*(corpora.overrides(file, one) for one in cases), program="corpus")
    for spread in others:
        np.testing.assert_allclose(spread, alone, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES[1:])
def test_every_attention_type_trains_on_a_mixed_mesh_like_on_one_device(name):
    model = {"model": with_small_options(name) | {"pool": "mean"}}
    mixed = {"mesh": {"fsdp": 2, "tensor": 2, "pipeline": 2, "microbatches": 2}}
    alone, spread = simulated(("2x2", model | ALONE), ("2x2", model | mixed))
    np.testing.assert_allclose(spread["losses"], alone["losses"], rtol=1e-5)


def paper_sizes(overrides, devices=8):
    runs = expand(load_study("imdb-byte", {"seeds": [0], "shapes": ["6x8", "1x48"]} | overrides))
    return [sizes_for(run, devices) for run in runs]


def test_a_shape_can_have_its_own_mesh(tmp_path):
    own = {"mesh.tensor": 4, "mesh.shapes.6x8": {"pipeline": 2, "tensor": 1}}
    assert paper_sizes(own) == [Sizes(pipeline=2, data=4), Sizes(data=2, tensor=4)]
    assert paper_sizes({"mesh.fsdp": -1}) == [Sizes(fsdp=8)] * 2
    study = load_study("imdb-byte", own)
    (tmp_path / "printed.toml").write_text(to_toml(study))
    assert load_study(tmp_path / "printed.toml") == study


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mesh.pipeline": 2}, "1x48 does not divide.*work for 1x48: data 8; fsdp 8; tensor 8"),
        ({"mesh.tensor": 3}, "mesh.tensor = 3 cannot be laid out on 8"),
        ({"train.batch": 12}, "train.batch, 12, is not a multiple"),
        ({"mesh.shapes.6x8.pipeline": 2, "mesh.microbatches": 3}, "microbatches = 12"),
        ({"mesh.shapes.6x9.tensor": 2}, "mesh.shapes.6x9"),
        ({"mesh.shapes.6x8.stages": 2}, "Unknown key"),
    ],
)
def test_a_mesh_that_cannot_work_is_refused_with_some_that_can(overrides, message):
    with pytest.raises(UserError, match=message):
        paper_sizes(overrides)


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_an_absent_platform_is_refused(platform):
    with pytest.raises(UserError, match=f'no device for the platform "{platform}"'):
        programs_for(expand(tiny({"mesh.platform": platform}))[0])


@dataclass(frozen=True)
class MadeUpDevice:
    id: int
    coords: tuple[int, int, int] = (0, 0, 0)
    device_kind: str = "TPU v5 lite"
    platform: str = "tpu"
    process_index: int = 0
    core_on_chip: int = 0


@pytest.mark.parametrize(("kind", "count"), [("TPU v4", 4), ("TPU v5 lite", 4), ("TPU v6 lite", 8)])
def test_a_mesh_can_take_any_number_of_a_tpus_chips(kind, count):
    chips = [MadeUpDevice(i, (i % 2, i // 2, 0), kind) for i in range(count)]
    for stages in range(1, count + 1):
        layout = layout_on(chips, Sizes(pipeline=stages))
        assert layout.sizes == Sizes(pipeline=stages)
        assert set(layout.mesh.devices.flat) == set(chips[:stages])


def test_a_host_of_a_pod_finds_its_own_cpu_though_its_tpus_number_it_otherwise(monkeypatch):
    monkeypatch.setattr(jax, "process_index", lambda backend="tpu": {"tpu": 2, "cpu": 1}[backend])
    cpus = [MadeUpDevice(i, device_kind="cpu", platform="cpu", process_index=i) for i in range(4)]
    monkeypatch.setattr(jax, "devices", lambda platform: cpus)
    assert own_device("cpu") == cpus[1]


@pytest.mark.slow
def test_a_mesh_decodes_like_one_device_and_shares_out_the_cache():
    meshes = {"data": 1}, {"data": 1, "tensor": 2}, {"fsdp": 2, "tensor": 2, "pipeline": 2}
    alone, tensor, mixed, data = simulated(*meshes, {"data": 8}, program="decode")
    assert alone["tokens"] == tensor["tokens"] == mixed["tokens"] == data["tokens"]
    assert not data["collectives"]
    assert [one["parts of the cache"] for one in (alone, tensor, mixed)] == [1, 2, 4]
    assert tensor["collectives"] == {"all-reduce": 4}  # two a layer, as a plan says
