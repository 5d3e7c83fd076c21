"""The scores that `evaluate` has finished, each kept under hashes of its model and its test."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from etils import epath
from pydantic import BaseModel

from wideattn.config.sweep import slug
from wideattn.store import storage
from wideattn.store.run_folder import RunFolder

PROBES = "probes"
"""In place of a test's key, for a run that has no probes in its own result."""


class Test(BaseModel):
    name: str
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

    @classmethod
    def of(cls, folder: RunFolder, name: str) -> "Model":
        """A run that is trained afresh gets another key, and so none of its earlier scores."""
        with storage.reading(folder.path / "result.json") as file:
            key = hashlib.sha256(file.read()).hexdigest()[:16]
        return cls(name, key, folder.record()["data"]["fingerprint"])


@dataclass(frozen=True)
class Scored:
    out: epath.Path

    def _file(self, folder: str, name: str) -> epath.Path:
        return self.out / "scored" / folder / f"{name}.json"

    def tests(self) -> list[Test]:
        found = []
        for path in self.out.glob("scored/tests/*.json"):
            with storage.reading(path) as file:
                found.append(Test.model_validate_json(file.read()))
        return sorted(found, key=lambda test: (test.family or test.name, test.name))

    def add(self, test: Test) -> None:
        """It takes the place of an earlier test of its name."""
        storage.write(self._file("tests", slug(test.name)), test.model_dump_json())

    def get(self, owner: str, test: str) -> dict[str, Any] | None:
        """`owner` is the key of a model or of a corpus, and `test` that of a test."""
        file = self._file(owner, test)
        return storage.read_json(file) if file.exists() else None

    def put(self, owner: str, test: str, found: dict[str, Any]) -> None:
        storage.write_json(self._file(owner, test), found)
