"""wideattn's own files. A crash while writing leaves the old content or the new, never a part."""

import importlib.util
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import pandas as pd
from etils import epath
from filelock import FileLock, Timeout

from wideattn.system.errors import InUse, UserError, WriteFailed

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def is_local(path: epath.PathLike) -> bool:
    return "://" not in os.fspath(path)


def path_of(text: epath.PathLike) -> epath.Path:
    """A user's local or gs:// path."""
    name = os.fspath(text)
    if not is_local(name) and not name.startswith("gs://"):
        raise UserError(f"{name} is neither a local path nor a gs:// one. Download it first.")
    if not is_local(name) and not importlib.util.find_spec("gcsfs"):
        raise UserError(f'{name} needs the extra "gcs": pip install "wideattn[gcs]"')
    if not is_local(name):
        import fsspec

        # Or what other workers write would stay unseen.
        fsspec.config.conf.setdefault("gs", {})["use_listings_cache"] = False
    return epath.Path(name).expanduser()


def absolute(path: epath.Path) -> epath.Path:
    """epath's own `resolve` turns gs://b/x into the local path $PWD/gs:/b/x."""
    return path.resolve() if is_local(path) else path


@contextmanager
def writing(path: epath.Path) -> Iterator[None]:
    """A full disk or a read-only folder gets one message that names the file."""
    try:
        yield
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror or error}."
        raise WriteFailed(message, may_pass=not is_local(path)) from error


@contextmanager
def locked(folder: epath.Path, wait: bool) -> Iterator[None]:
    """The system frees the lock of a process that dies. A bucket has no locks."""
    if not is_local(folder):
        yield
        return
    with writing(folder / ".lock"):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(folder / ".lock").acquire(blocking=wait)
        except Timeout:
            raise InUse(
                f"{folder} is in use by another process. Wait for it, or choose another --out."
            ) from None
    with held:
        yield


def write(path: epath.Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not is_local(path):  # an object in a bucket appears whole anyway
            path.write_bytes(data)
            return
        partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def remove(path: epath.Path) -> None:
    """A file or a folder, if it is there."""
    with writing(path):
        if path.is_dir():
            path.rmtree()
        else:
            path.unlink(missing_ok=True)


def write_json(path: epath.Path, value: Any) -> None:
    write(path, as_json(value))


def as_json(value: Any) -> str:
    return json.dumps(value, indent=1) + "\n"


@contextmanager
def reading(path: epath.Path) -> Iterator[IO[bytes]]:
    """Opens a file that wideattn wrote. A failure to parse it names the file."""
    try:
        with path.open("rb") as file:
            yield file
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from error


def read_json(path: epath.Path) -> Any:
    with reading(path) as file:
        return json.load(file)


def read_csv(
    path: epath.Path, text_columns: Sequence[str] = (), rows: int | None = None
) -> pd.DataFrame:
    """A table that wideattn wrote. `rows` is how many it must have, if that is known."""
    with reading(path) as file:
        content = file.read()
        table = pd.read_csv(io.BytesIO(content), dtype=dict.fromkeys(text_columns, str))
        if rows not in (None, len(table)):
            raise ValueError(f"it has {len(table):,} rows in place of {rows:,}")
        if not content.endswith(b"\n"):
            raise ValueError("its last line is cut short")
    return table


def write_csv(path: epath.Path, table: pd.DataFrame) -> None:
    write(path, as_csv(table))


def as_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula and not _NUMBER.fullmatch(cell) else cell

    safe = table.copy()
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(as_text)
    return safe.rename(columns=as_text).to_csv(index=False, header=header, lineterminator="\n")
