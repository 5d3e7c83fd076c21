"""The part of `check-device` that tries the kernels. It prints its findings as JSON."""

import json
import sys
from typing import Any

from wideattn.errors import UserError
from wideattn.model.attention import kernels
from wideattn.parallel import mesh
from wideattn.training import kernel_check
from wideattn.training.models import capability_of

_HEAD_DIM = 64


def findings(platform: str) -> dict[str, Any]:
    devices = mesh.devices_of(platform)
    device, checks = devices[0], []
    for causal in (False, True):
        auto = kernel_check.Trial("auto", device.platform, "bfloat16", _HEAD_DIM, causal)
        chosen = kernels.chosen(auto.architecture(), "auto", device.platform, capability_of(device))
        for kernel in dict.fromkeys([chosen, "blocked"]):
            passed, finding = kernel_check.outcome(auto._replace(kernel=kernel))
            name = f"the causal {kernel} kernel" if causal else f"the {kernel} kernel"
            checks.append((passed, f"{name} {finding}"))
    return {"devices": len(devices), "kind": device.device_kind, "checks": checks}


if __name__ == "__main__":
    try:
        print(json.dumps(findings(sys.argv[1])))
    except UserError as error:
        sys.exit(str(error))
