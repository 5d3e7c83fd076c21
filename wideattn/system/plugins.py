"""A user's own attention type, block, optimiser or task, named as "module:name"."""

import ast
import importlib.util
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from wideattn.system.errors import UserError

# By module. Reloading one gives it a new spec.
_as_imported: dict[str, tuple[ModuleSpec, bytes]] = {}


def load(key: str, name: str) -> Any:
    """The object of this name. `key` is the setting that names it."""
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
    sources(name)  # noted now, before an edit can change the file
    return found


def is_importable(name: str) -> bool:
    """Whether another process would get the same code, without running the main script again."""
    spec, main = _spec(name), getattr(sys.modules["__main__"], "__file__", None)
    if name.startswith("__main__:") or spec is None:
        return False
    if main and Path(main).resolve() == _file(spec).resolve():
        return False
    return all(_file(one).read_bytes() == _source(one) for one in _with_helpers(spec))


def sources(name: str) -> list[bytes] | None:
    """The code of the module, and of the user's others that it imports. None if it is not here."""
    spec = _spec(name)
    return list(map(_source, _with_helpers(spec))) if spec else None


def _file(spec: ModuleSpec) -> Path:
    return Path(str(spec.origin))


def _source(spec: ModuleSpec) -> bytes:
    """The module's code as this process runs it, or would."""
    if spec.name not in _as_imported or _as_imported[spec.name][0] is not spec:
        _as_imported[spec.name] = spec, _file(spec).read_bytes()
    return _as_imported[spec.name][1]


def _with_helpers(spec: ModuleSpec) -> list[ModuleSpec]:
    found = [spec]
    for importer in found:  # which grows as it goes
        for helper in filter(None, map(_located, _imported_by(importer))):
            if _is_the_users(helper) and all(helper.name != one.name for one in found):
                found.append(helper)
    return found


def _imported_by(spec: ModuleSpec) -> Iterator[str]:
    """The names that may be modules, in all of its import statements."""
    with suppress(SyntaxError, ImportError):  # in the middle of an edit
        for node in ast.walk(ast.parse(_source(spec))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                module = importlib.util.resolve_name(relative, spec.parent)
                yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _located(module: str) -> ModuleSpec | None:
    """The module's spec. Unlike `find_spec`, it imports no package on the way."""
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    if not (parent := module.rpartition(".")[0]):
        return PathFinder.find_spec(module)
    package = _located(parent)
    if not package or not package.submodule_search_locations:
        return None
    return PathFinder.find_spec(module, list(package.submodule_search_locations))


def _is_the_users(spec: ModuleSpec) -> bool:
    """Neither wideattn, nor Python's own, nor an installed library."""
    file = _file(spec)
    if spec.name.partition(".")[0] == "wideattn" or file.suffix != ".py":
        return False
    is_installed = bool({"site-packages", "dist-packages"} & set(file.parts))
    return not is_installed and not file.is_relative_to(sysconfig.get_path("stdlib"))


def _spec(name: str) -> ModuleSpec | None:
    """The module's spec, found without running it. An imported one has the same every time."""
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
