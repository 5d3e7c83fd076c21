"""The one rule by which the names of files and folders give splits, for tables and corpora alike.

A name gives a split if it says nothing else, as `test.csv`, `val/` and `training_set_2.jsonl` do,
or if the name of another split differs from it in that word alone, as with `web_train_001.bin` and
`web_val_000.bin`. The outermost such name in a path counts.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from wideattn.data.readers import records, shards
from wideattn.system.console import some
from wideattn.system.errors import UserError

_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "validate"), "validation"),
    **dict.fromkeys(("dev", "development", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing", "heldout"), "test"),
}
_FILLERS = ("set", "data", "dataset", "split", "part", "shard", "of", "examples", "samples")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")  # trainSet has two
_MANY = 5  # times as many documents as have such a word in their titles


class _Name(NamedTuple):
    split: str | None
    """That of its last word which has one."""
    rest: tuple[str, ...]
    """The words that say something else."""


def _parsed(name: str) -> _Name:
    shard = shards.SHARD.fullmatch(name)
    stem = shard["stem"] if shard else re.sub(r"\.[a-z]\w*(\.(gz|zstd?))?$", "", name, flags=re.I)
    stem = re.sub("(?i)(held|hold)[-_ ]?out", "heldout", stem)
    words = [word.lower() for word in _WORD.findall(stem)]
    splits = [_WORDS.get(re.sub("(data|set|dataset)$", "", word)) for word in words]
    if not any(splits):  # where the extension says it, as in reviews.train
        extension = name.rpartition(".")[2].lower() if "." in name else ""
        words, splits = [*words, ""], [*splits, _WORDS.get(extension)]
    last = max((at for at, split in enumerate(splits) if split), default=None)
    rest = (word for at, word in enumerate(words) if at != last and word not in ("", *_FILLERS))
    return _Name(None if last is None else splits[last], tuple(rest))


def plain_split(name: str) -> str | None:
    """The split of a name that says nothing else, apart from what follows its first full stop."""
    for parsed in (_parsed(name), _parsed(name.partition(".")[0])):
        if parsed.split and not parsed.rest:
            return parsed.split
    return None


def splits_of(paths: Sequence[str], where: object, trains_on_others: bool) -> list[str | None]:
    """The split that each path below `where` gives, if any. A folder's ends in a slash.

    It refuses names that may or may not mean a split. `trains_on_others` says whether a file of no
    split is trained on, or left out.
    """
    names = {name: _parsed(name) for path in paths for name in path.split("/") if name}
    families = defaultdict(set)
    for parsed in names.values():
        families[parsed.rest].add(parsed.split)

    def split_of(name: str) -> str | None:
        family = families[names[name].rest] - {None}
        return plain_split(name) or (names[name].split if {"train"} < family else None)

    given = {name: split_of(name) for name in names}
    found, doubtful = [], []
    for path in paths:
        parts = [name for name in path.split("/") if name]
        found.append(next(filter(None, map(given.get, parts)), None))
    named = [path for path, split in zip(paths, found, strict=True) if split]
    others = [path for path, split in zip(paths, found, strict=True) if not split]

    def held_out_word(path: str) -> _Name | None:
        each = (names[name] for name in path.split("/") if name)
        return next((one for one in each if one.split not in (None, "train")), None)

    worded = {path: word for path in others if (word := held_out_word(path))}
    is_among_many = _MANY * len(worded) <= len(paths)
    for path, word in worded.items():
        has_namesakes = None in families[word.rest]  # as wiki_test.txt has in wiki.txt
        is_title = _is_one_document(path) and is_among_many and not has_namesakes
        if not is_title and (trains_on_others or word.split not in found):
            doubtful.append(path)
    documents = [path for path in named if _is_one_document(path) and not _in_top_folder(path)]
    if documents and _MANY * len(named) <= len(paths) and trains_on_others:
        doubtful += [path for path in documents if found[paths.index(path)] != "train"]
    if doubtful:
        raise UserError(
            f"In {where}, the names do not say whether these are held out: {some(doubtful)}. Name "
            "the splits train, validation and test, as files or as folders, with every file in "
            "one. To have all of them trained on, put them in a folder called train."
        )
    return found


def _is_one_document(path: str) -> bool:
    """Whether it is a text, which has a title, and not a table, a shard or a folder."""
    return records.format_of(path) in (None, ".txt") and not path.endswith((".bin", "/"))


def _in_top_folder(path: str) -> bool:
    folder, _, below = path.partition("/")
    return bool(below and plain_split(folder))
