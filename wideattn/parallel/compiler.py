"""XLA's options for wideattn's own programs. They go with each program, and are never global."""

import os
from functools import cache
from typing import Any

import jax

# From this width on, YNNPACK's own fusions pay.
_WIDE = 256


def options(platform: str, width: int, runs_often: bool = True) -> dict[str, Any]:
    """XLA's options for a model of this width. One that XLA_FLAGS names is left to the user."""
    wanted: dict[str, Any] = {}
    if platform == "gpu":
        # Otherwise the residual stream is written in float32, where the model says bfloat16.
        wanted["xla_allow_excess_precision"] = False
        # Queries, keys and values from one product must be copied apart for cuDNN.
        wanted["xla_gpu_dot_merger_threshold_mb"] = 0
    elif platform == "cpu":
        # LLVM's higher levels take a third longer, and the programs run no faster.
        wanted["xla_backend_optimization_level"] = 1 if runs_often else 0
        if not runs_often:  # the older emitters take half as long, and write slower loops
            wanted["xla_cpu_use_fusion_emitters"] = False
        if width < _WIDE:  # only products go to YNNPACK, which is slow at short sums
            wanted["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    flags = os.getenv("XLA_FLAGS", "")
    return {name: v for name, v in wanted.items() if name not in flags and _is_known(name, v)}


@cache
def _is_known(name: str, value: Any) -> bool:
    """Experimental options come and go with versions of JAX."""
    here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])  # any backend knows them all
    trivial = jax.jit(lambda x: x).lower(jax.ShapeDtypeStruct((), "float32", sharding=here))
    try:
        trivial.compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
