"""What a measurement was taken on."""

import os
import platform
from typing import Any

import psutil

from wideattn import provenance


def describe(device: Any) -> str:
    if device.platform != "cpu":
        return device.device_kind
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    return f"{platform.machine()} CPU, {cores} cores"


def software() -> str:
    return ", ".join(f"{name} {version}" for name, version in provenance.versions().items())
