"""Should this Transformer be wide or deep? Train, profile and compare shapes in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wideattn.report.notebook import load_results
    from wideattn.study.loading import load_study
    from wideattn.study.one_run import train
    from wideattn.study.runner import compare
    from wideattn.theory.sde import sde_coefficients
    from wideattn.trained.run import load_run
    from wideattn.training.programs import build_model

__all__ = [
    "build_model",
    "compare",
    "load_results",
    "load_run",
    "load_study",
    "sde_coefficients",
    "train",
]

# Imported on first use, so that `--help` and reports do not wait for JAX.
_HOMES = {
    "build_model": "wideattn.training.programs",
    "compare": "wideattn.study.runner",
    "load_results": "wideattn.report.notebook",
    "load_run": "wideattn.trained.run",
    "load_study": "wideattn.study.loading",
    "sde_coefficients": "wideattn.theory.sde",
    "train": "wideattn.study.one_run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wideattn' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
