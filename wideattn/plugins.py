"""A user's own attention type, block, optimiser or task, named as "module:name"."""

import importlib.util
import pkgutil
import re
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from wideattn.errors import UserError

# By module. Reloading one gives it a new spec.
_as_imported: dict[str, tuple[ModuleSpec, bytes]] = {}


def is_own(name: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+", name))


def load(key: str, name: str) -> Any:
    """`key` is the setting that names it."""
    _look_in_working_folder()
    try:
        found = pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        raise UserError(
            f'Cannot load {key} = "{name}": {error}. The module must be in the working folder, '
            "or installed."
        ) from error
    except Exception as error:  # the user's module may raise anything
        raise UserError(f'Cannot load {key} = "{name}": {error!r}.') from error
    source(name)  # noted now, before an edit can change the file
    return found


def is_importable(name: str) -> bool:
    """Whether another process would get the same code, without running the main script again."""
    spec, main = _spec(name), getattr(sys.modules["__main__"], "__file__", None)
    if name.startswith("__main__:") or spec is None:
        return False
    file = Path(str(spec.origin))
    return not (main and Path(main).resolve() == file.resolve()) and file.read_bytes() == source(
        name
    )


def source(name: str) -> bytes | None:
    """The module's code as this process runs it, or would. None if it is not on this machine."""
    if (spec := _spec(name)) is None:
        return None
    if spec.name in _as_imported and _as_imported[spec.name][0] is spec:
        return _as_imported[spec.name][1]
    code = Path(str(spec.origin)).read_bytes()
    _as_imported[spec.name] = spec, code
    return code


def _spec(name: str) -> ModuleSpec | None:
    """Found without running the module. An imported one has the same spec every time."""
    _look_in_working_folder()
    try:
        spec = importlib.util.find_spec(name.partition(":")[0])
    except (ImportError, ValueError):  # the second, for a notebook's __main__
        return None
    return spec if spec and spec.origin and spec.has_location else None


def _look_in_working_folder() -> None:
    # Last, so that it cannot hide an installed module.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
