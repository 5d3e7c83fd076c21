"""A file is ours only if we wrote it, and only while it is as we wrote it.

No command replaces or removes any other. A folder's record has the hash of each of our files, an
export has them in its config.json, and a page that stands alone ends with its own.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from etils import epath
from pydantic import TypeAdapter

from wideattn.store import migrate, storage
from wideattn.system.console import say, some
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

RECORD = ".wideattn-files.json"
EXPORT_CONFIG = "config.json"
_KEPT = "earlier-release"

Files = Mapping[str, str | bytes]
"""Contents, by their paths within a folder."""
Record = dict[str, dict[str, list[str]]]
"""By command and path, a file's hash. While the file is being replaced it has two."""
_RECORD_TYPE = TypeAdapter(Record)


@dataclass(frozen=True)
class Output:
    """The files of one command in one folder."""

    folder: epath.Path
    command: str

    def check(self, names: Iterable[str]) -> None:
        """Refuses, before any work is done, if one of these files could not be written."""
        _refuse_others(self.folder, names, self._unchanged(_record(self.folder)), self.command)

    def write(self, files: Files) -> None:
        """Writes all the files or none, and removes those of an earlier call that it lacks."""
        record = _record(self.folder)
        earlier = self._unchanged(record)
        _refuse_others(self.folder, files, earlier, self.command)
        if record and not (self.folder / RECORD).exists():
            record[_KEPT] = _keep_copies(self.folder, record)
        hashes = {name: [_hash(content)] for name, content in files.items()}
        # With the old hashes and the new, a kill at any moment leaves every file known.
        both = {name: earlier.get(name, []) + hashes.get(name, []) for name in earlier | hashes}
        storage.write_json(self.folder / RECORD, record | {self.command: both})
        for name, content in files.items():
            storage.write(self.folder / name, content)
        for name in earlier.keys() - files.keys():
            storage.remove(self.folder / name)
        storage.write_json(self.folder / RECORD, _record(self.folder) | {self.command: hashes})

    def is_unchanged(self, name: str) -> bool:
        return name in self._unchanged(_record(self.folder))

    def _unchanged(self, record: Record) -> dict[str, list[str]]:
        return {
            name: [found]
            for name, hashes in record.get(self.command, {}).items()
            if (found := _hash_of(self.folder, name)) and found in hashes
        }


def _record(folder: epath.Path) -> Record:
    if (folder / RECORD).exists():
        with storage.reading(folder / RECORD) as file:
            return _RECORD_TYPE.validate_json(file.read())
    return {
        command: {name: [str(_hash_of(folder, name))] for name in names}
        for command, names in migrate.written(folder).items()
    }


def _keep_copies(folder: epath.Path, record: Record) -> dict[str, list[str]]:
    """Files that no hash vouched for may have been edited, so their contents are kept."""
    kept = {}
    for name, hashes in (pair for own in record.values() for pair in own.items()):
        copy = f"{_KEPT}/{name}"
        if (folder / copy).exists() and _hash_of(folder, copy) not in hashes:
            copy = f"{_KEPT}/{hashes[0][:8]}/{name}"
        if not (folder / copy).exists():
            storage.write(folder / copy, (folder / name).read_bytes())
        kept[copy] = hashes
    say(f"{folder} has no record of its files yet, so copies of them are kept in {_KEPT}/")
    return kept


def _refuse_others(
    folder: epath.Path, names: Iterable[str], own: Collection[str], command: str
) -> None:
    if others := [name for name in names if name not in own and (folder / name).exists()]:
        maker = "an export" if command == "export" else f"`wideattn {command}`"
        more = f" The same holds for {some(others[1:])}." if others[1:] else ""
        raise UserError(
            f"{folder / others[0]} is not from {maker}, or has been edited since, so nothing was "
            f"written. Move it away, or choose another --out.{more}"
        )


def _hash(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def _hash_of(folder: epath.Path, name: str) -> str | None:
    """None if there is no such file. A record that came with a folder may name any path."""
    if name.startswith("/") or ".." in name.split("/") or not (folder / name).is_file():
        return None
    with storage.reading(folder / name) as file:
        return _hash(file.read())


def names_in(folder: epath.Path) -> set[str]:
    """The files that any command wrote in the folder, edited or not."""
    names = {name for own in _record(folder).values() for name in own}
    if config := _export_config(folder):
        names |= {EXPORT_CONFIG, *config["sha256"]}
    return names


def write_export(folder: epath.Path, files: dict[str, bytes], config: dict[str, Any]) -> list[str]:
    """Writes `files`, and `config` with their hashes. Returns the names written."""
    names = [*files, EXPORT_CONFIG]
    _refuse_others(folder, names, _of_export(folder), "export")
    remove_export(folder)
    # Before the files, so that an export that is cut short can be made again.
    config = config | {"sha256": {name: _hash(content) for name, content in files.items()}}
    storage.write_json(folder / EXPORT_CONFIG, config | {"config_digest": digest(config)})
    for name, content in files.items():
        storage.write(folder / name, content)
    return names


def remove_export(folder: epath.Path) -> None:
    for name in _of_export(folder):
        storage.remove(folder / name)


def _export_config(folder: epath.Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        found = json.loads((folder / EXPORT_CONFIG).read_bytes())
        config = migrate.export_config(found, folder) if isinstance(found, dict) else {}
        if "config_digest" in config:
            return config
    return None


def _of_export(folder: epath.Path) -> list[str]:
    """The files that are as an export wrote them. The one that vouches for the others is last."""
    if not (config := _export_config(folder)):
        return []
    names = [name for name, hashed in config["sha256"].items() if _hash_of(folder, name) == hashed]
    return [*names, EXPORT_CONFIG] if config.pop("config_digest") == digest(config) else names


def write_page(file: epath.Path, html: str) -> None:
    """Writes a page that stands alone among the user's files."""
    own = [file.name] if is_page(file) else []
    _refuse_others(file.parent, [file.name], own, "explain")
    storage.write(file, html.encode() + _mark(html.encode()))


def is_page(file: epath.Path) -> bool:
    content = file.read_bytes() if file.is_file() else b""
    page = content[: -len(_mark(b""))]
    return content == page + _mark(page) or migrate.is_explanation(content)


def _mark(page: bytes) -> bytes:
    return f"\n<!-- wideattn {_hash(page)} -->\n".encode()
