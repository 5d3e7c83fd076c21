from types import SimpleNamespace

import pandas as pd
import pytest

import wideattn
from tests.studies import ONE_RUN, tiny
from wideattn.config.sweep import expand
from wideattn.parallel import machines
from wideattn.parallel.sizes import Machine
from wideattn.profiling import memory, peak
from wideattn.profiling.calls import Case


def served_on_a_cpu(settings):
    run = expand(tiny(ONE_RUN | {"profile.device": "cpu"} | settings))[0]
    return Case(run, "inference", batch=8, length=16, fast=False, trained_on=Machine("gpu", 2))


@pytest.mark.parametrize("platform", ["gpu", "auto"])
def test_inference_on_a_cpu_needs_no_sight_of_the_accelerators_that_trained(platform):
    settings = {"mesh.platform": platform, "mesh.tensor": 2, "model.kernel": "cudnn"}
    programs = served_on_a_cpu(settings).programs()
    assert (programs.layout.mesh.size, programs.execution.kernel) == (1, "blocked")


@pytest.mark.slow
def test_a_peak_is_measured_on_the_cpu_for_a_study_that_trains_on_a_gpu():
    case = served_on_a_cpu({"mesh.platform": "gpu", "profile.peak_memory": True})
    peak.fill_in([row := {"status": "measured"}], [case], machines.CPU_ONLY)
    assert row["peak_mb"] >= 0


@pytest.mark.slow
def test_a_peak_from_python_counts_pages_that_earlier_calls_used(tmp_path):
    settings = {"profile.enabled": True, "profile.peak_memory": True, "train.batch": 64}
    wideattn.compare(tiny(ONE_RUN | settings | {"data.length": 200}), tmp_path)
    steps = pd.read_csv(tmp_path / "profile.csv").query("mode == 'training'")
    assert (steps.memory_mb > 2).all()
    assert (steps.peak_mb > 0.8 * steps.memory_mb).all()


@pytest.mark.parametrize(
    ("counters", "expected"),
    [
        ({"peak_bytes_in_use": 15, "peak_bytes_reserved": 63}, 78),
        ({"peak_bytes_in_use": 15}, 15),
        (None, 0),
    ],
)
def test_a_devices_peak_includes_what_it_reserved_for_activations(counters, expected):
    assert memory.peak_of(SimpleNamespace(memory_stats=lambda: counters)) == expected
