"""Has wideattn take the devices of the stand-in backend for GPUs, in every process."""

import os
from types import SimpleNamespace

from wideattn.parallel.sizes import Machine

_of = Machine.of


def of(devices):
    import jax

    if jax.config.jax_platforms == "cpu" or "GPU_LOG" not in os.environ:
        return _of(devices)
    facts = {"platform": "gpu", "device_kind": "stand-in", "process_index": 0}
    return _of([SimpleNamespace(local_hardware_id=one.id, **facts) for one in devices])


Machine.of = of
