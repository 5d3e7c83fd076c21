"""What made a result: hashes of source and settings, and library versions."""

import hashlib
import importlib.util
import json
import platform
import sys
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


def look_in_working_folder() -> None:
    """For a user's own module. Last, so that it cannot hide an installed one."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def model_hash(attention: str) -> str:
    """Of the model's source, and after a "+" of the module with a user's attention type."""
    module, is_own, _ = attention.partition(":")
    if not is_own:
        return source_hash("model")
    look_in_working_folder()
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:  # a report may be rebuilt far from the module
        spec = None
    own = [digest(Path(spec.origin).read_text("utf-8"))] if spec and spec.origin else []
    return "+".join([source_hash("model"), *own])
