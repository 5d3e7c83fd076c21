"""The scores that `evaluate` has finished, each kept under hashes of its model and its test."""

import hashlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from etils import epath
from pydantic import BaseModel

from wideattn.config.sweep import slug
from wideattn.store import storage
from wideattn.store.run_folder import RunFolder
from wideattn.system.hashing import digest

PROBES = "probes"
"""In place of a test's key, for a run that has no probes in its own result."""


class Test(BaseModel):
    name: str
    source: str
    """Where its file was."""
    key: str
    """A hash of its content."""
    family: str | None = None
    """The folder of paradigms that it is one of."""
    items: list[int] = []
    """Their numbers in the file. A corpus or a table has none, and takes the study's metric."""
    chance: list[float] = []


class Model(NamedTuple):
    name: str
    key: str
    corpus: str | None = None
    """A fingerprint of what it was trained on, under which the items that occur there are kept."""
    is_pretrained: bool = True
    """It has also read texts of which nothing is known."""

    @classmethod
    def of(cls, folder: RunFolder, name: str) -> "Model":
        """A run that is trained afresh gets another key, and so none of its earlier scores."""
        with storage.reading(folder.path / "result.json") as file:
            key = hashlib.sha256(file.read()).hexdigest()[:16]
        record = folder.record()
        return cls(name, key, record["data"]["fingerprint"], "pretrained" in record)


@dataclass(frozen=True)
class Scored:
    out: epath.Path

    def _file(self, folder: str, name: str) -> epath.Path:
        return self.out / "scored" / folder / f"{name}.json"

    def _stored(self) -> dict[epath.Path, Test]:
        found = {}
        for path in self.out.glob("scored/tests/*.json"):
            with storage.reading(path) as file:
                found[path] = Test.model_validate_json(file.read())
        return found

    def tests(self, keys: Collection[str] | None = None) -> list[Test]:
        """All, or those of some `keys`. No two of them or of their families share a name."""
        tests = [one for one in self._stored().values() if keys is None or one.key in keys]
        families = {one.family: PurePath(one.family).name for one in tests if one.family}
        names = _distinct({one.source: one.name for one in tests} | families)
        named = (
            one.model_copy(
                update={"name": names[one.source], "family": names.get(one.family or "")}
            )
            for one in tests
        )
        return sorted(named, key=lambda test: (test.family or test.name, test.name))

    def add(self, test: Test) -> None:
        """It replaces an earlier test of the same file or content, and keeps that one's family."""
        own = self._file("tests", f"{slug(test.name)}-{digest(test.source)[:6]}")
        for path, earlier in self._stored().items():
            if earlier.source == test.source or (earlier.name, earlier.key) == (
                test.name,
                test.key,
            ):
                test = test.model_copy(update={"family": test.family or earlier.family})
                if path != own:
                    storage.remove(path)
        storage.write(own, test.model_dump_json())

    def get(self, owner: str, test: str) -> dict[str, Any] | None:
        """`owner` is the key of a model or of a corpus, and `test` that of a test."""
        file = self._file(owner, test)
        return storage.read_json(file) if file.exists() else None

    def put(self, owner: str, test: str, found: dict[str, Any]) -> None:
        storage.write_json(self._file(owner, test), found)


def _distinct(names: dict[str, str]) -> dict[str, str]:
    """By path. Names that are alike give way to ever more of their paths' last parts."""
    parts = 1
    while alike := {name for name, count in Counter(names.values()).items() if count > 1}:
        longer = {path: str(PurePath(*PurePath(path).parts[-parts:])) for path in names}
        names = {path: longer[path] if name in alike else name for path, name in names.items()}
        parts += 1
    return names
