"""What made a result: hashes of source and settings, and library versions."""

import hashlib
import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any


def digest(*parts: Any) -> str:
    """A short hash of JSON values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def source_hash(package: str) -> str:
    """A hash of the source of one of wideattn's subpackages."""
    files = sorted((Path(__file__).parent / package).rglob("*.py"))
    return digest([file.read_text(encoding="utf-8") for file in files])


def versions() -> dict[str, str]:
    names = ("wideattn", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in names}
