import subprocess
import sys

import pandas as pd
import pytest

import wideattn
from tests.studies import ONE_RUN, TINY, tiny
from wideattn.config.sweep import expand
from wideattn.parallel.sizes import Machine
from wideattn.profiling import calls, latency, profile, rows


@pytest.mark.slow
def test_a_study_profiles_its_own_readout_and_keeps_a_profile_of_both(tmp_path):
    study = tiny(ONE_RUN | {"profile.enabled": True, "profile.budget_ms": 1e6})
    results = wideattn.compare(study, tmp_path)
    assert list(pd.read_csv(tmp_path / "profile.csv").readout) == ["fast"] * 3
    profile.command(study, str(tmp_path))
    table = pd.read_csv(tmp_path / "profile.csv").set_index(["mode", "batch", "readout"])
    kinds = [("inference", 1), ("inference", 8), ("training", 8)]
    assert list(table.index) == [(*kind, readout) for kind in kinds for readout in ("fast", "full")]
    assert (table.latency_p25_ms <= table.latency_ms).all()
    assert (table.latency_ms <= table.latency_p95_ms).all()
    assert table.flops_utilisation.isna().all()  # a CPU's peak is unknown
    assert list(table.kernel) == ["none", "blocked"] * 3
    assert "The best on validation is 1x2" in (tmp_path / "report.md").read_text()
    weights = 4e-6 * results.parameters[0]
    step = table.loc["training", 8, "full"]
    assert (step.weights_mb, step.optimiser_mb) == pytest.approx((weights, 2 * weights), abs=1e-3)
    assert (tmp_path / "figures/cost.pdf").exists()

    before = (tmp_path / "profile.csv").read_text()
    wideattn.compare(study, tmp_path)
    assert (tmp_path / "profile.csv").read_text() == before


@pytest.mark.slow
def test_profiling_needs_no_data_and_says_what_does_not_fit(tmp_path, capsys):
    absent = {"data.task": "imdb-byte", "data.path": "absent", "model.pool": "mean"}
    profile.command(tiny(ONE_RUN | absent | {"mesh.memory_gb": 1e-6}), str(tmp_path))
    table = pd.read_csv(tmp_path / "profile.csv")
    assert table[["status", "readout"]].to_numpy().tolist() == [["does-not-fit", "full"]] * 3
    assert "does not fit" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("too_large", [{"2x1"}, {"2x1", "1x2"}])
def test_running_out_of_memory_costs_a_row_and_not_the_report(too_large, tmp_path, monkeypatch):
    def prepared(case, *more, prepared=calls.prepared):
        if str(case.run.shape) in too_large:
            raise ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes.")
        return prepared(case, *more)

    monkeypatch.setattr(calls, "prepared", prepared)
    wideattn.compare(tiny({"seeds": [0], "profile.enabled": True}), tmp_path, jobs=1)
    table = pd.read_csv(tmp_path / "profile.csv")
    assert list(table.status == "does-not-fit") == list(table["shape"].isin(too_large))
    assert "does not fit" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(
    ("settings", "on_the_cpu"),
    [
        ({"profile.typical_length": 8}, {(1, 16), (1, 8), (32, 8)}),
        ({"profile.device": "gpu"}, set()),
        ({"data.task": "a5", "model.pool": "none", "model.causal": True}, set()),
    ],
)
def test_a_model_is_timed_where_it_will_be_served(settings, on_the_cpu):
    study = tiny(ONE_RUN | settings)
    cases = [case for group in calls.cases(expand(study), study, Machine("gpu")) for case in group]
    assert {(c.batch, c.length) for c in cases if c.platform == "cpu"} == on_the_cpu


def test_every_round_calls_every_program_once():
    order = []
    times = latency.interleaved("", [lambda i=i: order.append(i) for i in range(3)], 4, 60)
    assert times.shape == (3, 4)
    assert [sorted(order[i : i + 3]) for i in range(0, 15, 3)] == [[0, 1, 2]] * 5


def test_utilisation_is_of_the_chips_published_peaks():
    row = {"latency_ms": 2.0, "batch": 32, "length": 1000, "mode": "training", "devices": 2}
    row |= {"weights_mb": 335, "optimiser_mb": 670, "flops": 989e9, "dtype": "bfloat16"}
    assert rows.rates(row, "NVIDIA H100 80GB HBM3", 1) == {
        "tokens_per_s": 16_000_000,
        "flops_utilisation": 0.25,
        "bandwidth_utilisation": 0.3,
    }


@pytest.mark.slow
def test_lengths_traces_and_peaks(tmp_path):
    settings = {"profile.lengths": [8], "profile.peak_memory": True, "profile.device": "cpu"}
    settings |= {"model.pool": "mean", "model.mlp_dim": 2**20, "train.batch": 1}
    profile.command(tiny(ONE_RUN | settings), str(tmp_path), trace=True)
    table = pd.read_csv(tmp_path / "profile.csv")
    assert list(table.length) == [16, 16, 8, 8]
    assert (table.peak_mb / table.memory_mb).between(0.5, 3).all()
    assert len(list(tmp_path.glob("trace/*/**/*.xplane.pb"))) == 4


@pytest.mark.slow
def test_peaks_are_measured_on_the_devices_that_a_script_asked_jax_for(tmp_path):
    settings = ONE_RUN | {"profile.peak_memory": True, "mesh.tensor": 2, "model.pool": "mean"}
    script = f"""
import jax, wideattn
from wideattn.profiling import profile
jax.config.update("jax_num_cpu_devices", 2)
profile.command(wideattn.load_study({str(TINY)!r}, {settings}), {str(tmp_path)!r})
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert pd.read_csv(tmp_path / "profile.csv").peak_mb.notna().all()
