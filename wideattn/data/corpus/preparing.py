"""Finding a corpus prepared, or else training its tokeniser and writing its shards."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from wideattn.config.data import DataConfig
from wideattn.config.keys import show
from wideattn.data import cache
from wideattn.data.corpus import manifest, sharding
from wideattn.data.corpus.documents import documents
from wideattn.data.corpus.files import TOKENS, File, files_of
from wideattn.data.corpus.manifest import Manifest
from wideattn.data.readers import archives, records
from wideattn.data.source import READER, SPLITS
from wideattn.data.tasks import corpus
from wideattn.data.tokens import subwords
from wideattn.data.tokens.subwords import Subwords
from wideattn.hf import hub
from wideattn.store import storage
from wideattn.system.cache_folder import cache_folder
from wideattn.system.console import each_warning_once, progress, say, some
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest
from wideattn.system.processes import with_the_usual_allocator

_OF_SPLITTING = ("seed", "held_out")
_OF_READING = ("text_column", *records.FORMAT_OPTIONS, *_OF_SPLITTING)
_SAMPLE_AN_ID = 2000  # the characters that a BPE learns from
_LEAST_SHARE = 1 / 64  # of that sample, which a file may give however small its share of the corpus


class Prepared(NamedTuple):
    folder: epath.Path
    manifest: Manifest
    tokeniser: Subwords


def prepared(config: DataConfig, out: epath.Path | None = None) -> Prepared:
    """The corpus's shards: at `data.path` if that is prepared, else in `out` or in the cache."""
    place = storage.path_of(corpus.path_of(config))
    if not (given := manifest.read(place)):
        files, notes = files_of(corpus.path_of(config))
        return from_files(files, config, out, notes)
    if out:
        raise UserError(f"{place} is prepared already. Copy that folder to {out}.")
    return _as_given(config, place, given)


@each_warning_once()  # the documents are read for the tokeniser too
def from_files(
    files: Sequence[File],
    config: DataConfig,
    out: epath.Path | None = None,
    notes: Sequence[str] = (),
    without: Sequence[int] = (),
) -> Prepared:
    """`notes` name the unread files, and `without` has the keys of documents to leave out."""
    path = os.fspath(storage.absolute(storage.path_of(corpus.path_of(config))))
    reading = config.model_dump(include=set(_OF_READING)), READER
    # This changes when a broken file is mended or skipped. The folder, and its work, must not.
    stamps = [(archives.stamp(one.path), one.split) for one in files]
    state = digest(stamps, config.bad_rows, without)
    tokeniser = _tokeniser(config, files, digest(state, reading))
    folder = out or epath.Path(cache_folder(), "corpora", digest(path, reading, tokeniser.key))
    stamp = digest(state, reading, tokeniser.key)
    wanted = Manifest(source=digest(path), stamp=stamp, settings=_deciding(config))
    wanted.warnings = list(notes)

    def finished() -> Manifest | None:
        found = manifest.read(folder)
        if (
            found
            and found.stamp == stamp
            and sharding.are_whole(folder, found.every_shard, tokeniser)
        ):
            return found
        return None

    if not (found := finished()):  # without the lock, so that a read-only cache serves what it has
        if out:
            _check_is_free(out, wanted, path)
        with storage.locked(folder, wait=True):
            work = folder, wanted, files, config, tokeniser, without
            found = finished() or with_the_usual_allocator(_write_corpus, *work)
    warnings = list(dict.fromkeys([*notes, *found.warnings]))
    return Prepared(folder, found.model_copy(update={"warnings": warnings}), tokeniser)


def _deciding(config: DataConfig) -> dict[str, Any]:
    """The settings that a study must share with a prepared folder."""
    if config.tokeniser:
        return config.model_dump(include=set(_OF_SPLITTING))
    size = {"vocabulary": config.vocabulary} if config.tokens == "bpe" else {}
    return {"tokens": config.tokens} | size | config.model_dump(include=set(_OF_SPLITTING))


def _as_given(config: DataConfig, folder: epath.Path, found: Manifest) -> Prepared:
    if not found.stamp:
        raise UserError(f"{folder} is unfinished. Run its `wideattn prepare` again to finish it.")
    there = {file.name for file in manifest.shard_folder(folder).glob("*")}
    if missing := [shard.name for shard in found.every_shard if shard.name not in there]:
        raise UserError(f"{folder} lacks the shard(s) {some(missing)}. Copy or prepare it again.")
    tokeniser = subwords.load(os.fspath(folder))
    if config.tokeniser:
        is_same = subwords.of(config).hash == tokeniser.hash
    else:
        is_same = "tokens" in found.settings
    if not is_same:
        raise UserError(
            f'{folder} was prepared with another tokeniser. Set data.tokeniser = "{folder}".'
        )
    for name, value in _deciding(config).items():
        if (theirs := found.settings.get(name)) != value:
            raise UserError(
                f"{folder} was prepared with data.{name} = {show(theirs)}, and the study has "
                f"{show(value)}. Set it alike, or prepare the documents again."
            )
    return Prepared(folder, found, tokeniser)


def _check_is_free(out: epath.Path, wanted: Manifest, path: str) -> None:
    if storage.absolute(out).is_relative_to(path.partition("**")[0]):
        raise UserError(f"{out} is inside data.path, and would be read as data. Choose another.")
    if found := manifest.read(out):
        # A finished one may be in use, so it never changes.
        is_free = found.source == wanted.source and found.stamp in (None, wanted.stamp)
    else:
        is_free = not out.exists() or (out.is_dir() and not any(archives.walk(out)))
    if not is_free:
        raise UserError(f"{out} holds another corpus, or other files. Choose another --out.")


def _write_corpus(
    folder: epath.Path,
    wanted: Manifest,
    files: Sequence[File],
    config: DataConfig,
    tokeniser: Subwords,
    without: Sequence[int],
) -> Manifest:
    manifest.write(folder, wanted.model_copy(update={"stamp": None}))
    for name, content in tokeniser.files().items():
        storage.write(folder / name, content)
    for split in SPLITS[1:]:
        if named := [file.path.name for file in files if file.split == split]:
            say(f"For {split}, by their names: {some(named, most=3)}")
    with each_warning_once() as warnings:
        found = documents(files, config, tokeniser, without=without)
        shards = sharding.write_shards(folder, found, files, tokeniser)
    done = wanted.model_copy(update={"shards": shards, "warnings": wanted.warnings + warnings})
    manifest.write(folder, done)
    return done


def _tokeniser(config: DataConfig, files: Sequence[File], key: str) -> Subwords:
    if config.tokeniser:
        return subwords.of(config)
    if tokenised := [file.path for file in files if file.path.suffix == TOKENS]:
        raise UserError(
            f"{tokenised[0]} holds tokens. Name the tokeniser that made them, which for llm.c is "
            "usually --set data.tokeniser=openai-community/gpt2"
        )
    size = corpus.ids_of(config)

    def make(folder: Path) -> None:
        definition = with_the_usual_allocator(_trained_on, files, config, size)
        with cache.writing(folder / hub.TOKENISER) as file:
            file.write(definition.encode())

    name = f"tokenisers/{digest(key, size)}"
    return subwords.load(os.fspath(cache.entry(name, make)))


def _trained_on(files: Sequence[File], config: DataConfig, size: int) -> str:
    texts = _sample(files, config, _SAMPLE_AN_ID * size) if config.tokens == "bpe" else ()
    return subwords.trained(texts, size)


def _sample(files: Sequence[File], config: DataConfig, size: int) -> Iterator[str]:
    """About `size` characters of the training split, from the starts of files in a seeded order."""
    say(f"Training a BPE of {config.vocabulary:,} ids")
    for_training = [file for file in files if file.split == "train"]
    order, taken = np.random.default_rng(0).permutation(len(for_training)), 0
    # The held-out files go last. They say which splits have files, and which text to leave out.
    shuffled = [*(for_training[i] for i in order), *(f for f in files if f.split != "train")]
    lengths = {file: file.path.stat().length for file in for_training}
    total = max(sum(lengths.values()), 1)
    shares = {file: size * max(lengths[file] / total, _LEAST_SHARE) for file in for_training}
    with progress("Reading characters", size) as update:
        for document in documents(shuffled, config, most=shares):
            if taken >= size or document.file.split != "train":
                return
            if document.split == "train":
                yield document.content
                update(taken := taken + len(document.content))
