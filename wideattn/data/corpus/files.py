"""The files of a corpus, and the split that each one's name gives."""

import glob
import re
from typing import NamedTuple

import fsspec
from etils import epath

from wideattn.data.readers import archives, records, shards
from wideattn.data.source import SPLIT_NAMES
from wideattn.store import storage
from wideattn.system.console import some, warn_unless_given
from wideattn.system.errors import UserError

TOKENS = ".bin"


class File(NamedTuple):
    path: epath.Path
    split: str


def files_of(path: str) -> list[File]:
    """The files that a path, a folder or a pattern stands for, in a fixed order."""
    place = storage.path_of(path)
    if glob.has_magic(path) and not place.exists():
        found = _matching(place)
    elif archives.locate(path).is_dir():
        found = _within(place)
    else:
        return [File(place, "train")]
    if not found:
        forms = ", ".join([*records.FORMATS, ".md", TOKENS])
        raise UserError(f'data.path = "{path}" has no file of documents. Those end in {forms}.')
    names = sorted(found)
    return [File(found[name], split) for name, split in zip(names, _splits(names), strict=True)]


def _matching(pattern: epath.Path) -> dict[str, epath.Path]:
    """The files, by their names below the folder in which the pattern begins."""
    system, whole = fsspec.url_to_fs(str(pattern))  # epath's own glob has no **
    root = re.split(r"[^/]*[*?\[]", whole)[0]
    scheme = "" if storage.is_local(pattern) else "gs://"
    return {
        name.removeprefix(root): epath.Path(scheme + name)
        for name, facts in system.glob(whole, detail=True).items()
        if facts["type"] != "directory" and "/." not in f"/{name.removeprefix(root)}"
    }


def _within(folder: epath.Path) -> dict[str, epath.Path]:
    """The files that can be read, by their names below the folder."""
    found, others = {}, []
    for file in archives.walk(folder):
        below, name = "/".join(file.parts[len(folder.parts) :]), file.name.lower()
        describes = name.partition(".")[0] in shards.NOTICES or name in shards.DESCRIPTIONS
        if describes or name == "_success" or "__MACOSX" in below:
            continue
        is_read = records.format_of(name) or name.endswith((".md", TOKENS))
        if is_read and not re.fullmatch(r"cache-\w+\.arrow", name):  # which `datasets` derives
            found[below] = file
        else:
            others.append(below)
    if others:
        warn_unless_given(
            f"left out of {folder}: {some(others)}. To read such files as text, name them by a "
            f'pattern, as in data.path = "{folder}/*{epath.Path(others[0]).suffix}"'
        )
    return found


def _splits(names: list[str]) -> list[str]:
    """A folder or a file that is called val is for validation.

    So is fineweb_val_000.bin, but only beside a file for train: driving-test.txt may be a story.
    """

    def named(separators: str) -> list[str | None]:
        each = (re.split(separators, name.lower()) for name in names)
        return [next(filter(None, map(SPLIT_NAMES.get, parts)), None) for parts in each]

    by_word = named("[^a-z]")
    found = by_word if "train" in by_word else named(r"[/.=]|[-_]?\d+")
    return [split or "train" for split in found]
