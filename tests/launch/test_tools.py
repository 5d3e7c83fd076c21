"""Checks that need a real outside program."""

import os
import re
import shutil
import subprocess

import pytest

from tests.launch.stand_in_gcloud import FLAGS
from tests.launch.world import CHECKOUT


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_the_shell_scripts_pass_shellcheck():
    scripts = sorted(CHECKOUT.glob("launch/**/*.sh"))
    assert scripts and subprocess.run(["shellcheck", *scripts]).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(
    not os.environ.get("WIDEATTN_TEST_GCLOUD"), reason="WIDEATTN_TEST_GCLOUD names no real gcloud"
)
@pytest.mark.parametrize("command", FLAGS)
def test_the_real_gcloud_has_every_flag_of_the_stand_in(command, tmp_path):
    offline = {
        "CLOUDSDK_CONFIG": str(tmp_path),
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    }
    asking = [os.environ["WIDEATTN_TEST_GCLOUD"], *command.split(), "--help"]
    text = subprocess.check_output(asking, env=os.environ | offline, text=True)
    assert FLAGS[command] <= set(re.findall(r"--([a-z][a-z-]*)", text))
