"""The cache folder. An entry appears whole, and is checked whenever it is opened."""

import errno
import functools
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock

from wideattn.system.cache_folder import cache_folder
from wideattn.system.console import say
from wideattn.system.errors import WriteFailed

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
"""Errors that only writing causes, so they are never the fault of the data being read."""
_CHECKSUMS = "checksums.txt"
_BLOCK = 2**20


def _has_its_checksums(folder: Path) -> bool:
    return (folder / _CHECKSUMS).read_bytes() == _checksums(folder, _remembered_crc)


def entry(
    name: str, make: Callable[[Path], None], check: Callable[[Path], bool] = _has_its_checksums
) -> Path:
    """The folder `name`, filled by `make` if it is absent or damaged. Other processes wait."""
    folder = cache_folder() / name

    def is_whole() -> bool:
        try:
            return check(folder)
        except OSError:  # absent, unreadable, or being replaced
            return False

    if is_whole():  # without the lock, so that a read-only cache serves what it has
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{folder.name}.lock")):
            if not is_whole():
                _discard(folder)
                _fill(folder, make)
    except OSError as error:
        raise cannot_write(error.filename or folder, error) from error
    return folder


@contextmanager
def writing(file: Path) -> Iterator[IO[bytes]]:
    """A failed write does not say which file it was, so this does."""
    try:
        with file.open("wb") as stream:
            yield stream
    except OSError as error:
        if error.errno in NO_ROOM:
            raise cannot_write(file, error) from error
        raise


def cannot_write(path: Path | str, error: Exception) -> WriteFailed:
    cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    return WriteFailed(
        f"Cannot write the cache at {path}: {cause}. "
        "Set WIDEATTN_CACHE to a writable folder that has room."
    )


def _discard(folder: Path) -> None:
    """Nothing is rewritten in place, since other processes may have its files open."""
    if folder.exists():
        say(f"{folder} in the cache is damaged, so it is made again")
        aside = folder.rename(folder.with_name(f"{folder.name}.{os.urandom(4).hex()}"))
        shutil.rmtree(aside, ignore_errors=True)


def _fill(folder: Path, make: Callable[[Path], None]) -> None:
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # left by a killed process
    partial.mkdir()
    try:
        make(partial)
        with writing(partial / _CHECKSUMS) as file:
            file.write(_checksums(partial, _crc))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _checksums(folder: Path, crc: Callable[[Path], int]) -> bytes:
    """A line a file. File managers and NFS add hidden files, which do not count."""
    files = [f for f in sorted(folder.rglob("[!.]*")) if f.is_file() and f.name != _CHECKSUMS]
    lines = [f"{crc(f):08x} {f.stat().st_size} {f.relative_to(folder)}\n" for f in files]
    return "".join(lines).encode()


def _crc(file: Path) -> int:
    crc = 0
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK):
            crc = zlib.crc32(block, crc)
    return crc


def _remembered_crc(file: Path) -> int:
    """A study opens its data many times, and reads each file through only once."""
    status = file.stat()
    return _crc_of_version(file, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.cache
def _crc_of_version(file: Path, version: tuple[int, int, int]) -> int:
    return _crc(file)
