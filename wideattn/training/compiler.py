"""XLA's options for wideattn's own programs. They go with each program, and are never global."""

import os
from functools import cache
from typing import Any

import jax

_ON_A_CPU = {
    # LLVM's higher levels take a third longer, and the programs run no faster.
    "xla_backend_optimization_level": 1,
    # Products go to the YNNPACK library, and sums do not: it is slow at short rows.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
}


def options(platform: str, runs_often: bool = True) -> dict[str, Any]:
    """An option that XLA_FLAGS names is left to the user."""
    if platform != "cpu":
        return {}
    wanted = _ON_A_CPU if runs_often else _ON_A_CPU | {"xla_backend_optimization_level": 0}
    flags = os.getenv("XLA_FLAGS", "")
    return {name: v for name, v in wanted.items() if name not in flags and _is_known(name, v)}


@cache
def _is_known(name: str, value: Any) -> bool:
    """Experimental options come and go with versions of JAX."""
    here = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    trivial = jax.jit(lambda x: x).lower(jax.ShapeDtypeStruct((), "float32", sharding=here))
    try:
        trivial.compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
