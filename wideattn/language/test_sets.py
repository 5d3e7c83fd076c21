"""Test sets that need no generation: multiple choice, minimal pairs and last words."""

import ast
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from etils import epath

from wideattn.config.data import DataConfig
from wideattn.data.readers import archives, records
from wideattn.data.tasks.table_rows import SURROGATE
from wideattn.store import storage
from wideattn.store.scored import Test
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

Fields = dict[str, Any]


class Item(NamedTuple):
    context: str
    answers: list[str]
    """The likeliest is the model's choice. A lone one must be what greedy decoding gives."""
    right: int


class TestSet(NamedTuple):
    test: Test
    items: list[Item]
    places: list[str]
    """Such as "line 7"."""


def _text(value: Any, name: str, may_be_empty: bool = False) -> str:
    text = str(value) if type(value) in (int, float) else value
    if not isinstance(text, str):
        raise ValueError(f"{name} is {'missing' if value is None else 'not a text'}")
    if not (may_be_empty or text.strip()):
        raise ValueError(f"{name} is empty")
    if SURROGATE.search(text):
        raise ValueError(f"{name} has half of a character")
    return text.replace("\r\n", "\n")


def _nested(value: Any) -> Any:
    """A CSV file has a list as text: in JSON, or as pandas writes it."""
    for parse in (json.loads, ast.literal_eval) if isinstance(value, str) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(value)
    return value


def _choice(context: str, answers: Any, right: Any, names: tuple[str, str]) -> Item:
    answers = _nested(answers)
    if not isinstance(answers, list) or len(answers) < 2:
        raise ValueError(f'{names[0]} is not a list of two texts or more, such as ["yes", "no"]')
    number = str(right).strip().removesuffix(".0")
    if number not in map(str, range(len(answers))):
        raise ValueError(
            f"{names[1]} is {str(right)[:20]!r}, and must be the right one's number, from 0 to "
            f"{len(answers) - 1}"
        )
    return Item(context, [_text(one, f"one of {names[0]}") for one in answers], int(number))


def _multiple_choice(context: str, answers: str, right: str) -> Callable[[Fields], Item]:
    def item(row: Fields) -> Item:
        return _choice(
            _text(row[context], context, True), row[answers], row[right], (answers, right)
        )

    return item


def _as_question(text: Any, name: str) -> str:
    """The prompt that lm-evaluation-harness gives ARC and PIQA."""
    return f"Question: {_text(text, name)}\nAnswer:"


def _arc(row: Fields) -> Item:
    choices = _nested(row["choices"])
    if not isinstance(choices, dict) or not isinstance(choices.get("label"), list):
        raise ValueError("choices must have the lists text and label")
    labels, key = list(map(str, choices["label"])), str(row["answerkey"]).strip()
    if key not in labels:
        raise ValueError(f"answerKey is {key[:20]!r}, which is not among the labels of choices")
    question = _as_question(row["question"], "question")
    return _choice(question, choices.get("text"), labels.index(key), ("choices", "answerKey"))


def _piqa(row: Fields) -> Item:
    answers, names = [row["sol1"], row["sol2"]], ("sol1 and sol2", "label")
    return _choice(_as_question(row["goal"], "goal"), answers, row["label"], names)


def _pair(row: Fields) -> Item:
    return Item("", [_text(row[name], name) for name in _PAIR], 0)


def _continuation(row: Fields) -> Item:
    return Item(
        _text(row["context"], "context", True), [_text(row["continuation"], "continuation")], 0
    )


def _last_word(row: Fields) -> Item:
    context, _, word = _text(row["text"], "text").rstrip().rpartition(" ")
    if not context.strip():
        raise ValueError("text has only one word")
    return Item(context, [word], 0)


_PAIR = ("sentence_good", "sentence_bad")
_LAYOUTS: dict[tuple[str, ...], Callable[[Fields], Item]] = {
    ("query", "choices", "gold"): _multiple_choice("query", "choices", "gold"),
    ("ctx", "endings", "label"): _multiple_choice("ctx", "endings", "label"),
    ("question", "choices", "answerkey"): _arc,
    ("goal", "sol1", "sol2", "label"): _piqa,
    _PAIR: _pair,
    ("context", "continuation"): _continuation,
    ("text",): _last_word,
}
_COLUMNS = [name for layout in _LAYOUTS for name in layout]


def _layout(row: Fields, place: str) -> tuple[str, ...]:
    for layout in _LAYOUTS:
        # Beside a label or choices, a text is no passage whose last word is asked for.
        if layout == ("text",) and row.keys() & set(_COLUMNS) != {"text"}:
            continue
        if row.keys() >= set(layout):
            return layout
    raise UserError(
        f"{place} is no item of a test set: it has {', '.join(list(row)[:8])[:200] or 'no field'}. "
        "Multiple choice has query, choices and gold, or ctx, endings and label. A minimal pair "
        "has sentence_good and sentence_bad. A last word has context and continuation, or text "
        "alone. To score a corpus or a labelled table, give --file."
    )


def _read(file: epath.Path, config: DataConfig) -> tuple[TestSet, bool]:
    """The set, and whether it has minimal pairs."""
    layout, items, places, numbers = None, [], [], []
    for record in records.read(file, config, _COLUMNS):
        row = {key.strip().casefold(): value for key, value in record.values.items()}
        layout = layout or _layout(row, f"{file}, {record.place}")
        try:
            items.append(_LAYOUTS[layout](dict.fromkeys(layout) | row))
        except ValueError as fault:
            records.bad_row(f"{file}, {record.place}: {fault}", config)
        else:
            places.append(record.place)
            numbers.append(record.number)
    if not items:
        raise UserError(f"{file} has no item.")
    chance = [1 / len(item.answers) if item.answers[1:] else 0 for item in items]
    key = digest(items, numbers)
    test = Test(name=stem_of(file), source=str(file), key=key, items=numbers, chance=chance)
    return TestSet(test, items, places), layout == _PAIR


def stem_of(file: epath.Path) -> str:
    """Its name without its format, and without any compression."""
    form = records.format_of(file.name)
    return file.name[: file.name.lower().rindex(form)] or file.name if form else file.stem


def read(paths: Sequence[str], config: DataConfig) -> list[TestSet]:
    """The sets in these files and folders. A folder of only minimal pairs is a family."""
    in_folders: dict[epath.Path, bool] = {}
    for path in paths:
        if not (place := storage.absolute(storage.path_of(path))).exists():
            raise UserError(f"--tests {path} does not exist.")
        is_folder = place.is_dir()
        files = (
            [f for f in archives.walk(place) if records.has_columns(f.name)]
            if is_folder
            else [place]
        )
        if not files:
            raise UserError(f"--tests {path} has no file in JSON Lines, Parquet or CSV.")
        in_folders |= {file: is_folder or in_folders.get(file, False) for file in files}
    found = {file: _read(file, config) for file in in_folders}
    for folder in {file.parent for file, is_in in in_folders.items() if is_in}:
        own = [one for file, one in found.items() if file.parent == folder]
        if len(own) > 1 and all(has_pairs for _, has_pairs in own):
            for one, _ in own:
                one.test.family = str(folder)
    return [one for one, _ in found.values()]
