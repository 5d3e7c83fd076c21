"""Streaming a source into the cache: a row of facts an example, and a file of padded tokens."""

import hashlib
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Int, Shaped

from wideattn.config.data import DataConfig
from wideattn.data import cache, checks, splits
from wideattn.data.readers import archives
from wideattn.data.source import READER, SPLITS, UNSCORED, Example, Source, Tokens
from wideattn.data.task import Target
from wideattn.data.tasks import task_of
from wideattn.data.tokens import encoders, tokenisers
from wideattn.data.tokens.vocabulary import token_type
from wideattn.model.settings.section import is_own
from wideattn.system import plugins
from wideattn.system.cache_folder import cache_folder
from wideattn.system.console import each_warning_once, progress, warn
from wideattn.system.errors import UserError
from wideattn.system.hashing import definitions_hash, digest

ROW = np.dtype(
    [("split", "i1"), ("label", "i4"), ("length", "i4"), ("depth", "i2"), ("digest", "u8")]
)
_LEFT_OUT = -1  # in place of a split
_FEWEST_SCORED = 2  # examples, of which one gives no interval
_ORIGINALS = "originals.jsonl"  # before data.lowercase
Rows = Shaped[np.ndarray, " examples"]
Places = Int[np.ndarray, " examples"]


def prepared(config: DataConfig) -> Path:
    """The cache's folder for these settings, made on first use and again if it is damaged."""

    def make(folder: Path) -> None:
        with each_warning_once() as warnings:
            _write_examples(config, folder, warnings)

    return cache.entry(_name(config), make)


def padded(config: DataConfig, folder: Path, words: list[str] | None, dtype: np.dtype) -> Path:
    """The file of padded tokens. Texts are tokenised once, and then laid out for each length."""
    if not task_of(config.task).text:
        return folder / "tokens"

    def make(own: Path) -> None:
        tokeniser = task_of(config.task).tokeniser(config, words)
        with (folder / "uncut").open("rb") as uncut, cache.writing(own / "tokens") as file:
            for sizes in np.load(folder / "sizes.npy") * dtype.itemsize:
                sides = [np.frombuffer(uncut.read(size), dtype) for size in sizes]
                file.write(as_padded(tokeniser.sequences(sides), config.positions, dtype))

    return cache.entry(f"padded/{folder.name}-{config.positions}", make) / "tokens"


def as_padded(inputs: Sequence[Tokens], length: int, dtype: np.dtype) -> bytes:
    rows = (one[:length].astype(dtype, copy=False).tobytes() for one in inputs)
    return b"".join(row.ljust(length * dtype.itemsize, b"\0") for row in rows)


def is_prepared(config: DataConfig) -> bool:
    return (cache_folder() / _name(config)).exists()


def texts_in(folder: Path | epath.Path, keep_case: bool = False) -> Iterator[list[str]]:
    """Each example's uncut texts, in the source's order."""
    name = _ORIGINALS if keep_case and (folder / _ORIGINALS).exists() else "texts.jsonl"
    with (folder / name).open() as file:
        yield from map(json.loads, file)


def _name(config: DataConfig) -> str:
    task = task_of(config.task)
    unused = {"path", "fit_length", "extra_texts"}
    if config.path or task.without_path != "generated":
        unused |= {"train_examples", "eval_examples"}
    if task.text and not is_own(config.task):
        unused.add("length")
    stamp = archives.stamp(_files_of(config.path)) if config.path else None
    own_code = definitions_hash(plugins.sources(config.task) or ()) if is_own(config.task) else None
    settings = config.model_dump(exclude=unused)
    if config.tokeniser:  # by its content, since a run's folder has a copy
        settings["tokeniser"] = encoders.of(config).hash
    key = digest(settings, stamp, READER, own_code)
    return f"tokens/{config.task.rpartition(':')[2]}-{key}"


def _files_of(path: str) -> epath.Path:
    if not path.startswith(archives.TFDS):
        return archives.locate(path)
    from wideattn.data.readers import tfds  # slow to import

    return tfds.prepared(path.removeprefix(archives.TFDS)).data_path


def _write_examples(config: DataConfig, folder: Path, warnings: list[str]) -> None:
    task = task_of(config.task)
    try:
        source = task.read(config)
        examples = checks.checked(source, task, config, task.declared_signature(config))
        originals: list[tuple[int, int]] = []
        examples = _noting_hashes(examples, originals)
        if task.text and config.lowercase:
            examples = _lowered(examples, folder / _ORIGINALS)
        if task.target(config) is not Target.LABEL:
            examples = _storing_targets(examples, config, folder / "targets")
        store = _store_texts if task.text else _store_tokens
        rows, places, words = store(source._replace(examples=examples), config, folder, originals)
    except archives.DAMAGE as error:
        raise archives.damaged(config.path, error) from error
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot prepare {config.path or config.task}: {error}.") from error
    save(folder / "rows.npy", rows)
    save(folder / "places.npy", places)  # apart from the rows, which make the fingerprint
    save(folder / "essences.npy", np.array(originals, np.uint64)[:, 1])
    facts = {"labels": source.labels, "origin": source.origin, "words": words}
    with cache.writing(folder / "facts.json") as file:
        file.write(json.dumps(facts | {"ordered": source.ordered, "warnings": warnings}).encode())


def save(path: Path, array: np.ndarray) -> None:
    content = io.BytesIO()  # given a file, NumPy does not say why a write failed
    np.save(content, array)
    with cache.writing(path) as file:
        file.write(content.getbuffer())


def key_of_texts(inputs: Iterable[str]) -> int:
    """The same for all copies of an example's texts."""
    return content_hash(map(splits.normalised, inputs))


def _noting_hashes(examples: Iterable[Example], noted: list[tuple[int, int]]) -> Iterator[Example]:
    """Notes each example's hash and its key, before a model's settings change it."""
    for example in examples:
        exact, is_text = content_hash(_content(example)), isinstance(example.inputs[0], str)
        noted.append((exact, key_of_texts(example.inputs) if is_text else exact))
        yield example


def _lowered(examples: Iterable[Example], originals: Path) -> Iterator[Example]:
    with cache.writing(originals) as file:
        for example in examples:
            file.write(as_line(example.inputs))
            yield example._replace(inputs=tuple(map(tokenisers.lowered, example.inputs)))


def as_line(texts: Sequence[str]) -> bytes:
    return f"{json.dumps(texts)}\n".encode()


def _storing_targets(
    examples: Iterable[Example], config: DataConfig, path: Path
) -> Iterator[Example]:
    with cache.writing(path) as file:
        for number, example in enumerate(examples, 1):
            own = np.asarray(example.targets)[: config.positions]
            if (own == UNSCORED).all():
                raise UserError(
                    f"Example {number:,} of {config.task} has no target within data.length."
                )
            row = np.full(config.positions, UNSCORED, np.int32)
            row[: len(own)] = own
            file.write(row.tobytes())
            yield example


def _store_tokens(
    source: Source, config: DataConfig, folder: Path, originals: list[tuple[int, int]]
) -> tuple[Rows, Places, None]:
    def write(inputs: Sequence[Tokens]) -> int:
        file.write(as_padded(inputs, config.positions, inputs[0].dtype))
        return max(map(len, inputs))

    with cache.writing(folder / "tokens") as file:
        return *_rows(source, config, write, originals), None


def _store_texts(
    source: Source, config: DataConfig, folder: Path, originals: list[tuple[int, int]]
) -> tuple[Rows, Places, list[str] | None]:
    """Writes the texts, and their tokens only then, since words are counted on train alone."""
    task, words, sizes = task_of(config.task), None, []
    with cache.writing(folder / "texts.jsonl") as file:
        rows, places = _rows(source, config, lambda texts: file.write(as_line(texts)), originals)
    if task.tokens(config) == "word":
        of_train = itertools.compress(texts_in(folder), rows["split"] == 0)
        each = itertools.chain.from_iterable(of_train)
        words = tokenisers.commonest_words(each, config.vocabulary)
    tokeniser = task.tokeniser(config, words)
    dtype = token_type(task.real_signature(config, source.labels, words).vocabulary)
    with cache.writing(folder / "uncut") as file:
        examples = _counted(texts_in(folder), f"Tokenising {config.task}", len(rows))
        for number, texts in enumerate(examples):
            sides = [tokeniser.tokens(text).astype(dtype, copy=False) for text in texts]
            file.writelines(side.tobytes() for side in sides)
            sizes.append(list(map(len, sides)))
            rows["length"][number] = max(map(len, tokeniser.sequences(sides)))
    save(folder / "sizes.npy", np.array(sizes))
    if tokeniser.unknown is not None:
        held_out = itertools.compress(texts_in(folder), rows["split"] == 1)
        tokeniser.warn_of_unknown(list(itertools.islice(held_out, 1000)))
    if wordless := int((rows["length"] == 0).sum()):
        warn(f"{wordless:,} text(s) have no token, so the model sees nothing of them")
    return rows, places, words


def _rows(
    source: Source, config: DataConfig, keep: Callable[[Any], int], originals: list[tuple[int, int]]
) -> tuple[Rows, Places]:
    groups: list[int] = []  # 0 for none
    places: list[int] = []

    def facts() -> Iterator[tuple[int, ...]]:
        for example in _counted(source.examples, f"Preparing {config.task}", source.size):
            key = content_hash(_content(example))
            groups.append(
                0 if example.group is None else content_hash(["group", example.group, ""])
            )
            places.append(len(places) if example.place is None else example.place)
            split = SPLITS.index(example.split)
            yield split, example.label, keep(example.inputs), example.depth, key

    rows = np.fromiter(facts(), ROW)
    exact, text_keys = np.array(originals, np.uint64).T
    task = task_of(config.task)
    if task.without_path == "downloaded":  # a benchmark's split never changes
        text_keys = exact
    elif task.text:
        is_copy = (rows["split"] == 0) & np.isin(text_keys, text_keys[rows["split"] > 0])
        rows["split"][is_copy] = _LEFT_OUT
        if is_copy.any() and not (rows["split"] == 0).any():
            raise UserError(f"Every training text of {config.path} is in its held-out files too.")
        if count := int(is_copy.sum()):
            warn(f"left out of training: {count:,} row(s) whose texts the held-out files have too")
    for index, name in enumerate(SPLITS[1:], 1):
        if config.path and task.text and 0 < (rows["split"] == index).sum() < _FEWEST_SCORED:
            raise UserError(
                f"The {name} split of {config.path} has one example, which is too few to score "
                "anything. Add to it, or take it away to have a tenth of train held out."
            )
    named = np.array(groups, np.uint64)
    together = splits.linked(exact, text_keys, np.where(named, named, exact))
    rows["split"] = splits.hold_out(rows["split"], rows["label"], together, config.seed)
    for index, name in enumerate(SPLITS):
        if not (rows["split"] == index).any():
            raise UserError(
                f"{config.path} has too few distinct examples, or groups, for a {name} split."
            )
    if unseen := set(rows["label"]) - set(rows["label"][rows["split"] == 0]):
        warn(f"no training example has the label(s) {[source.labels[i] for i in sorted(unseen)]}")
    return rows, np.array(places)


def _content(example: Example) -> tuple[str | Tokens, ...]:
    """What is hashed of an example. Stored fingerprints were made of this, so it cannot change."""
    if example.targets is None:
        return example.inputs
    return *example.inputs, (np.asarray(example.targets) + 1).astype(np.uint16)


def content_hash(inputs: Iterable[str | Tokens]) -> int:
    hashed = hashlib.blake2b(digest_size=8)
    for one in inputs:
        tokens = tokenisers.byte_tokens(one.encode()) if isinstance(one, str) else one
        hashed.update(tokens.tobytes() + b"\0\0")
    return int.from_bytes(hashed.digest())


def _counted(items: Iterable[Any], title: str, total: int | None) -> Iterator[Any]:
    with progress(title, total) as update:
        for done, item in enumerate(items):
            update(done)
            yield item
