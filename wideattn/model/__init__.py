"""The model family. It knows nothing of files, tasks or meshes, and imports none of them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wideattn.model.architecture import Architecture
    from wideattn.model.dropout import Noise
    from wideattn.model.transformer import Transformer

__all__ = ["Architecture", "Noise", "Transformer"]

# Imported on first use, so that reading settings does not wait for JAX.
_HOMES = {"Architecture": "architecture", "Noise": "dropout", "Transformer": "transformer"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wideattn.model' has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
