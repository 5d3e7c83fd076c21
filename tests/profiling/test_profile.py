import pandas as pd
import pytest

import wideattn
from tests.studies import ONE_RUN, tiny
from wideattn.profiling import latency, profile


def test_a_study_profiles_both_readouts_once(tmp_path):
    study = tiny(ONE_RUN | {"profile.enabled": True})
    results = wideattn.compare(study, tmp_path)
    table = pd.read_csv(tmp_path / "profile.csv").set_index(["mode", "batch", "readout"])
    kinds = [("inference", 1), ("inference", 8), ("training", 8)]
    assert list(table.index) == [(*kind, readout) for kind in kinds for readout in ("fast", "full")]
    assert (table.latency_p25_ms <= table.latency_ms).all()
    weights = 4e-6 * results.parameters[0]
    step = table.loc["training", 8, "full"]
    assert (step.weights_mb, step.optimiser_mb) == pytest.approx((weights, 2 * weights), abs=1e-3)
    assert (tmp_path / "figures/cost.pdf").exists()

    before = (tmp_path / "profile.csv").read_text()
    wideattn.compare(study, tmp_path)
    assert (tmp_path / "profile.csv").read_text() == before


def test_profiling_needs_no_data_and_says_what_does_not_fit(tmp_path, capsys):
    absent = {"data.task": "imdb-byte", "data.path": "absent", "model.pool": "mean"}
    profile.command(tiny(ONE_RUN | absent | {"mesh.memory_gb": 1e-6}), str(tmp_path))
    table = pd.read_csv(tmp_path / "profile.csv")
    assert table[["status", "readout"]].to_numpy().tolist() == [["does-not-fit", "full"]] * 3
    assert "does not fit" in capsys.readouterr().out


def test_every_round_calls_every_program_once():
    order = []
    times = latency.interleaved("", [lambda i=i: order.append(i) for i in range(3)], 4, 60)
    assert times.shape == (3, 4)
    assert [sorted(order[i : i + 3]) for i in range(0, 15, 3)] == [[0, 1, 2]] * 5
