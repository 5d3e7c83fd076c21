"""The files of a corpus: the user's own, and none that wideattn wrote."""

import glob
import re
from functools import cache
from typing import NamedTuple

import fsspec
from etils import epath

from wideattn.data.corpus import manifest
from wideattn.data.readers import archives, records, shards, split_names
from wideattn.store import owned, storage
from wideattn.store.study_folder import WORKING_FOLDERS
from wideattn.system.cache_folder import cache_folder
from wideattn.system.console import some
from wideattn.system.errors import UserError

TOKENS = ".bin"
Named = dict[str, epath.Path]
"""Files, by their names below a folder."""


class File(NamedTuple):
    path: epath.Path
    split: str


def files_of(path: str) -> tuple[list[File], list[str]]:
    """The files of `named_files`, with the splits that their names give, and its notes."""
    found, notes = named_files(path)
    splits = split_names.splits_of(list(found), path, trains_on_others=True)
    if all(split not in (None, "train") for split in splits):
        raise UserError(
            f"By their names, all files of {path} are held out: {some(list(found))}. Add one for "
            "training, or to split one file, give that as data.path."
        )
    pairs = zip(found.values(), splits, strict=True)
    return [File(file, split or "train") for file, split in pairs], notes


def named_files(path: str) -> tuple[Named, list[str]]:
    """The files of a folder or a pattern, in a fixed order, and notes on those that are left out.

    A file that is given alone has no name.
    """
    place = storage.path_of(path)
    if glob.has_magic(path) and not place.exists():
        found, notes = _without_outputs(_matching(place)), list[str]()
    elif archives.locate(path).is_dir():
        found, notes = _readable(place, _without_outputs(_within(place)))
    else:
        return {"": place}, []
    if not found:
        forms = ", ".join([*records.FORMATS, ".md", TOKENS])
        raise UserError(f'data.path = "{path}" has no file of documents. Those end in {forms}.')
    return dict(sorted(found.items())), notes


def _matching(pattern: epath.Path) -> Named:
    """The files, by their names below the folder in which the pattern begins."""
    system, whole = fsspec.url_to_fs(str(pattern))  # epath's own glob has no **
    root = re.split(r"[^/]*[*?\[]", whole)[0]
    scheme = "" if storage.is_local(pattern) else "gs://"
    return {
        name.removeprefix(root): epath.Path(scheme + name)
        for name, facts in system.glob(whole, detail=True).items()
        if facts["type"] != "directory" and "/." not in f"/{name.removeprefix(root)}"
    }


def _within(folder: epath.Path) -> Named:
    return {"/".join(file.parts[len(folder.parts) :]): file for file in archives.walk(folder)}


def _without_outputs(found: Named) -> Named:
    outputs_in = cache(_outputs_in)

    def is_output(name: str, file: epath.Path) -> bool:
        parts = name.split("/")
        for depth, folder in zip(range(1, len(parts) + 1), file.parents, strict=False):
            below, own = parts[-depth:], outputs_in(folder)
            if own is None or "/".join(below) in own or (depth > 1 and f"{below[0]}/" in own):
                return True
        return file.name == "explanation.html" and owned.is_page(file)

    return {name: file for name, file in found.items() if not is_output(name, file)}


def _outputs_in(folder: epath.Path) -> set[str] | None:
    """The files that wideattn wrote there, and its folders with a slash. None if all is its own."""
    is_run = (folder / "run.json").exists() and (folder / "config.toml").exists()
    is_cache = storage.is_local(folder) and folder.resolve() == cache_folder().resolve()
    if is_run or is_cache or (folder / manifest.NAME).exists():
        return None
    names = owned.names_in(folder)
    is_study = {"study.toml", "profile.csv"} & names
    return names | {f"{name}/" for name in WORKING_FOLDERS if is_study}


def _readable(folder: epath.Path, files: Named) -> tuple[Named, list[str]]:
    found, others = {}, []
    for below, file in files.items():
        name = file.name.lower()
        describes = name.partition(".")[0] in shards.NOTICES or name in shards.DESCRIPTIONS
        if describes or name == "_success" or "__MACOSX" in below:
            continue
        is_read = records.format_of(name) or name.endswith((".md", TOKENS))
        if is_read and not re.fullmatch(r"cache-\w+\.arrow", name):  # which `datasets` derives
            found[below] = file
        else:
            others.append(below)
    if not others:
        return found, []
    return found, [
        f"left out of {folder}: {some(others)}. To read such files as text, name them by a "
        f'pattern, as in data.path = "{folder}/*{epath.Path(others[0]).suffix}"'
    ]
