"""The one rule by which the names of files and folders give splits, for tables and corpora alike.

A name gives a split if it says nothing else, as `test.csv`, `val/` and `training_set_2.jsonl` do,
or if the name of another split differs from it in that word alone, as with `web_train_001.bin` and
`web_val_000.bin`. The outermost such name in a path counts, unless it only wraps the splits.
"""

import re
from collections import Counter, defaultdict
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
_HELD_OUT = {"validation", "test"}
_TOPICS = ("development", "evaluation", "testing")  # which texts may well be about
_FILLERS = ("set", "data", "dataset", "split", "part", "shard", "of", "examples", "samples")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*")  # trainSet has two
_MANY = 5  # times as many other texts as have such a word in their titles


class _Name(NamedTuple):
    split: str | None
    """That of its last word which has one."""
    rest: tuple[str, ...]
    """The words that say something else."""


Names = dict[str, _Name]
Splits = dict[str, str | None]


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
    names = {name: _parsed(name) for path in paths for name in _parts(path)}
    given = _splits_of_names(names, plain_ones_win=not trains_on_others)
    found = {path: _split_of_path(path, given) for path in paths}
    if not set(found.values()) & _HELD_OUT:  # a folder such as training_data/ may wrap them all
        found = {path: _split_within(path, given) or found[path] for path in paths}
    doubtful = (_doubtful_to_train if trains_on_others else _doubtful_to_leave)(found, names)
    if doubtful:
        raise UserError(
            f"In {where}, the names do not say whether these are held out: {some(doubtful)}. Name "
            "the splits train, validation and test, as files or as folders, and put all that is "
            "to be trained on into a folder called train."
        )
    return list(found.values())


def _parts(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def _splits_of_names(names: Names, plain_ones_win: bool) -> Splits:
    plain = {name: plain_split(name) for name in names}
    if plain_ones_win and "train" in plain.values():  # beside train.csv, train_small.csv is a part
        return plain
    families = defaultdict(set)
    for parsed in names.values():
        if parsed.split:
            families[parsed.rest].add(parsed.split)
    return {
        name: plain[name] or (parsed.split if {"train"} < families[parsed.rest] else None)
        for name, parsed in names.items()
    }


def _split_of_path(path: str, given: Splits) -> str | None:
    return next(filter(None, map(given.get, _parts(path))), None)


def _split_within(path: str, given: Splits) -> str | None:
    """The innermost split. A folder called just train keeps all, unless it has a train itself."""
    splits = [given[name] for name in _parts(path) if given[name]]
    has_its_own = any(split == "train" and name != "train" for name, split in given.items())
    return splits[-1] if splits and ("train" not in _parts(path) or has_its_own) else None


def _held_out_word(path: str, names: Names) -> str | None:
    """The first name in the path that has the word of a held-out split."""
    return next((name for name in _parts(path) if names[name].split in _HELD_OUT), None)


def _doubtful_to_leave(found: Splits, names: Names) -> list[str]:
    """The tables that would be left out, though they may be all that is meant to be held out."""
    if set(found.values()) & _HELD_OUT:
        return []
    may_be_a_class = "train" not in found.values()
    return [
        path
        for path in found
        if _held_out_word(path, names) and not (may_be_a_class and path.endswith("/"))
    ]


def _doubtful_to_train(found: Splits, names: Names) -> list[str]:
    """The files that may be held out and would not be, or would be and may be texts like others."""
    has_train, doubtful = "train" in found.values(), []
    worded = {path: name for path in found if (name := _held_out_word(path, names))}
    plain_rests = {parsed.rest for parsed in names.values() if not parsed.split}
    texts_in = Counter(path.rpartition("/")[0] for path, split in found.items() if not split)
    for path, name in worded.items():
        folder, _, file = path.rpartition("/")
        is_text = not records.has_columns(file) and not file.endswith(".bin")
        others = texts_in[folder] if name == file else texts_in.total()
        is_among_many = is_text and others >= _MANY * len(worded)
        if not found[path]:
            has_namesakes = names[name].rest in plain_rests  # as wiki_test.txt has in wiki.txt
            is_sure = name == file and is_among_many and not has_train and not has_namesakes
        elif found[path] == "train":
            is_sure = True
        elif is_text and not has_train and name.lower().startswith(_TOPICS):
            is_sure = False
        else:
            is_sure = not is_among_many or path.startswith(f"{name}/")
        if not is_sure:
            doubtful.append(path)
    return doubtful
