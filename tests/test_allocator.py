import subprocess
import sys
from unittest import mock

import pytest

from wideattn.system import allocator


@pytest.mark.parametrize(
    ("platforms", "installed", "changed"),
    [
        ("", None, True),
        ("", "libtpu", False),
        ("", "jax_plugins", False),
        ("cpu", "libtpu", True),
        ("tpu,cpu", "libtpu", False),
    ],
)
def test_the_allocator_is_left_alone_on_an_accelerators_host(
    platforms, installed, changed, monkeypatch
):
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setattr(allocator, "has_one_arena", False)
    with (
        mock.patch("ctypes.CDLL") as libc,
        mock.patch("platform.libc_ver", return_value=("glibc", "2.36")),
        mock.patch("importlib.util.find_spec", lambda name: name == installed),
    ):
        allocator.keep_freed_memory()
    assert libc.called == allocator.has_one_arena == changed


FREES_A_HUGE_BUFFER = """
import numpy, psutil
from wideattn.system.allocator import keep_freed_memory
keep_freed_memory()
before = psutil.Process().memory_info().vms
numpy.empty(2 << 30, numpy.uint8)
print(psutil.Process().memory_info().vms - before)
"""


def test_a_huge_buffer_goes_back_to_the_system(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert int(subprocess.check_output([sys.executable, "-c", FREES_A_HUGE_BUFFER])) < 1 << 30
