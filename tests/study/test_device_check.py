import json
import os

import pytest

from tests.studies import cli
from wideattn.checks import device
from wideattn.profiling import rows
from wideattn.profiling.chips import CHIPS


@pytest.mark.slow
def test_several_devices_pass_from_any_folder_and_leave_one_file(tmp_path):
    done = cli("check-device", cwd=tmp_path, env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"})
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["ok"] * 7
    for finding in ("3 × cpu", "grouped blocked kernel", "data 3", "resumed at step"):
        assert finding in done.stdout
    sent = json.loads((tmp_path / "results/check-device/device.json").read_text())
    assert len(sent["checks"]) == 7 and f"{sent['step']['latency_ms']:.3g} ms" in done.stdout
    assert [one.name for one in tmp_path.glob("results/*")] == ["check-device"]


def test_an_absent_platform_fails_in_one_line(tmp_path):
    done = cli("check-device", "--platform", "gpu", "--out", tmp_path)
    (line,) = done.stdout.splitlines()
    assert (done.returncode, line.split()[0]) == (1, "FAILED")
    assert 'no device for the platform "gpu"' in line
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_timed_step_stands_beside_the_plans_bound(monkeypatch):
    for module in (device, rows):
        monkeypatch.setattr(module, "chip_of", lambda kind: CHIPS["v5e"])
    check = device._speed("cpu")
    step = check.figures
    assert 0 < step["least_step_ms"] < step["latency_ms"] and "of peak" in check.finding
