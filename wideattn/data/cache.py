"""The cache folder, whose entries are whole or absent."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs
from etils import epath
from filelock import FileLock

from wideattn.data import archives
from wideattn.errors import UserError


def root() -> Path:
    chosen = os.environ.get("WIDEATTN_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("wideattn")


def entry(name: str, make: Callable[[Path], None]) -> Path:
    """The folder `name`, filled by `make` unless it exists. Other processes wait for it."""
    folder = root() / name
    if folder.exists():
        return folder
    partial = folder.with_name(f"{folder.name}.partial")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write the cache ({error}). Set WIDEATTN_CACHE.") from error
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)  # left by a killed process
            partial.mkdir()
            try:
                make(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def stamp(path: str | None) -> Any:
    """Changes when the file, or any file in the folder, does."""
    if path is None:
        return None
    found = archives.locate(path)
    files = archives.walk(found) if found.is_dir() else [found]
    try:
        return [_file_stamp(file) for file in files]
    except OSError as error:
        raise UserError(f"Cannot read data.path: {error}.") from error


def _file_stamp(file: epath.Path) -> tuple[str, int, int]:
    if "://" in os.fspath(file):
        remote = file.stat()
        return os.fspath(file), remote.length, remote.mtime
    local = Path(file).stat()  # epath rounds times to seconds
    return os.fspath(file.resolve()), local.st_size, local.st_mtime_ns
