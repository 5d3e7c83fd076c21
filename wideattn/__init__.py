"""Should this Transformer be wide or deep? Train, profile and compare shapes in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wideattn.study.loading import load_study
    from wideattn.study.models import build_model
    from wideattn.study.runner import compare
    from wideattn.theory.sde import sde_coefficients
    from wideattn.trained.run import load_run

__all__ = ["build_model", "compare", "load_run", "load_study", "sde_coefficients"]

# Imported on first use, so that `--help` and reports do not wait for JAX.
_HOMES = {
    "build_model": "wideattn.study.models",
    "compare": "wideattn.study.runner",
    "load_run": "wideattn.trained.run",
    "load_study": "wideattn.study.loading",
    "sde_coefficients": "wideattn.theory.sde",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wideattn' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
