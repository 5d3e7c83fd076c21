import os

import pytest

from tests.studies import cli


@pytest.mark.slow
def test_several_devices_pass_from_any_folder_and_leave_nothing_there(tmp_path):
    done = cli("check-device", cwd=tmp_path, env=os.environ | {"JAX_NUM_CPU_DEVICES": "3"})
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["ok"] * 5
    for finding in ("3 × cpu", "causal blocked kernel", "data 3", "resumed at step"):
        assert finding in done.stdout
    assert not list(tmp_path.iterdir())


def test_an_absent_platform_fails_in_one_line():
    done = cli("check-device", "--platform", "gpu")
    (line,) = done.stdout.splitlines()
    assert (done.returncode, line.split()[0]) == (1, "FAILED")
    assert 'no device for the platform "gpu"' in line
    assert "Traceback" not in done.stderr
