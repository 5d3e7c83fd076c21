"""What a measurement was taken on."""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import jax
import psutil

from wideattn.store import provenance


def here() -> str:
    """The device that this process computes on."""
    device = jax.devices()[0]
    return describe(device.platform, device.device_kind)


def describe(backend: str, kind: str) -> str:
    if backend != "cpu":
        return kind
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return f"{processor()} CPU, {cores} cores"


@cache
def processor() -> str:
    """The processor's model, on which even the ratio of two programs' times depends."""
    listing = Path("/proc/cpuinfo")
    if listing.exists():
        named = re.search(r"^model name\s*: (.+)$", listing.read_text(), re.MULTILINE)
        return named[1] if named else platform.machine()
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    return platform.processor()


def software() -> str:
    return ", ".join(f"{name} {version}" for name, version in provenance.versions().items())
