"""A user's own attention type, block, optimiser or task, named as "module:name"."""

import importlib.util
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from wideattn.errors import UserError


def is_own(name: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", name))


def load(key: str, name: str) -> Any:
    """`key` is the setting that names it."""
    _look_in_working_folder()
    try:
        return pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        raise UserError(
            f'Cannot load {key} = "{name}": {error}. The module must be in the working folder, '
            "or installed."
        ) from error
    except Exception as error:  # the user's module may raise anything
        raise UserError(f'Cannot load {key} = "{name}": {error!r}.') from error


def is_importable(name: str) -> bool:
    """By another process too, which what a script or a notebook defines is not."""
    return not name.startswith("__main__:") and source_file(name) is not None


def source_file(name: str) -> Path | None:
    """Found without running the module. None if it is not on this machine."""
    _look_in_working_folder()
    try:
        spec = importlib.util.find_spec(name.partition(":")[0])
    except (ImportError, ValueError):  # the second, for a notebook's __main__
        return None
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def _look_in_working_folder() -> None:
    # Last, so that it cannot hide an installed module.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
