"""wideattn's own files. A crash while writing leaves the old content or the new, never a part."""

import importlib.util
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

import pandas as pd
from etils import epath

from wideattn.errors import UserError, WriteFailed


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


def write(path: epath.Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_local(path):
            partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
            partial.write_bytes(data)
            partial.replace(path)
        else:  # an object in a bucket appears whole anyway
            path.write_bytes(data)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror or error}."
        raise WriteFailed(message, may_pass=not is_local(path)) from error


def write_json(path: epath.Path, value: Any) -> None:
    write(path, json.dumps(value, indent=1) + "\n")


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


def read_csv(path: epath.Path, text_columns: Sequence[str] = ()) -> pd.DataFrame:
    with reading(path) as file:
        return pd.read_csv(file, dtype=dict.fromkeys(text_columns, str))


def write_csv(path: epath.Path, table: pd.DataFrame) -> None:
    write(path, as_csv(table))


def as_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula else cell

    safe = table.copy()
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].map(as_text)
    return safe.rename(columns=as_text).to_csv(index=False, header=header, lineterminator="\n")
