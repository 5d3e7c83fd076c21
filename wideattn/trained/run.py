"""A finished run's model, opened from its folder alone, on one device."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import softmax

from wideattn.config.data import DataConfig
from wideattn.config.schema import Study
from wideattn.config.sweep import Run
from wideattn.data import dataset
from wideattn.data.dataset import Dataset
from wideattn.data.source import Tokens
from wideattn.data.splits import Keys
from wideattn.data.task import Target, Task
from wideattn.data.tasks import table_rows, task_of
from wideattn.data.tokens import tokenisers
from wideattn.data.tokens.subwords import Subwords
from wideattn.data.tokens.vocabulary import as_tokens, token_type
from wideattn.hf import hub
from wideattn.hf.kept import Kept
from wideattn.inference import evaluation, generation
from wideattn.inference.programs import Decoding, Inference
from wideattn.model.transformer import Transformer
from wideattn.parallel import mesh
from wideattn.parallel.sharded import ShardedModel
from wideattn.parallel.sizes import Machine, Sizes
from wideattn.store import migrate, storage
from wideattn.store.provenance import edited_modules
from wideattn.store.run_folder import PRETRAINED, TRAINING_HASHES, RunFolder
from wideattn.system.console import warn
from wideattn.system.errors import UserError
from wideattn.training import checkpoints
from wideattn.training.programs import execution_on
from wideattn.training.spec import resolve

Input = str | Sequence[str]
"""A text, or for a task of pairs two."""
CHUNK = 1024
_EMPTY, _UNKNOWN = "empty: no token", "made of unknown words only"


def load_run(path: str | os.PathLike[str]) -> "TrainedRun":
    """The weights that scored best on validation, ready to `predict`. Reads no data."""
    return TrainedRun(RunFolder(storage.path_of(path)))


class TrainedRun:
    """A finished run's model, as `load_run` gives it."""

    study: Study
    """The run's settings."""
    labels: list[str]
    """The names of the classes, in the order of the logits."""

    def __init__(self, folder: RunFolder, shared: Sequence[Any] = ()) -> None:
        """On `shared` devices, which all hosts open together, only `inference` can be used."""
        self.folder, (record, self.result) = folder, finished(folder)
        self.study, self.card = _settings(folder), record["data"]
        self.name = storage.absolute(folder.path).name
        if edited := edited_modules(Run({}, self.study), record["code"]):
            warn(f"{self.name} runs with {', '.join(edited)} as it is now, not as it was trained")
        data = self.study.data
        self.task = task_of(data.task)
        self.target = self.task.target(data)
        self.inputs = self.task.declared_signature(data).inputs
        """Texts in an example."""
        by_words = self.task.tokens(data) == "word"
        self.words = _words(folder, self.task, self.card["vocabulary"]) if by_words else None
        self.tokeniser = self.task.tokeniser(data, self.words)
        self.labels = self.card["labels"]
        if isinstance(self.tokeniser, Subwords):
            if self.tokeniser.hash != self.card["tokeniser"]:
                raise UserError(f"{folder.path / hub.TOKENISER} is damaged, or of another run.")
            self.labels = self.tokeniser.names
        sizes = {"vocabulary": self.card["vocabulary"], "classes": len(self.labels)}
        signature = self.task.assumed_signature(data)._replace(**sizes)

        devices = shared or [mesh.own_device("auto")]
        # The kernel that training asked for may not exist here.
        run = Run({}, self.study).for_inference().changed(model={"kernel": "auto"})
        spec = resolve(run, Machine.of(devices[:1]), signature, is_trained=True)
        execution = execution_on(devices, replace(spec, sizes=Sizes(data=len(devices))))
        self.architecture, sharded = spec.architecture, ShardedModel(spec.architecture, execution)
        batch = spec.train.batch // spec.train.accumulate * len(devices)
        self.inference = Inference(sharded, spec.objective, batch)
        self._decoding, like = Decoding(sharded, self.tokeniser.fillers), sharded.abstract_weights
        self.weights = checkpoints.best_weights(
            folder.checkpoints, self.result["steps"], self.result["best_step"], like
        )
        self.frozen = self.inference.freeze(self.weights)
        self._label_names = pd.array(self.labels, "str")
        each = [f"p({name})" for name in self.labels]
        self._columns = pd.Index(["label", "probability", "note", *each])

    @cached_property
    def model(self) -> Transformer:
        """An nnx.Module from tokens to logits, with dropout off."""
        return self.inference.model.blueprint.model(self.weights)

    @cached_property
    def of_source(self) -> Kept | None:
        """Of the pretrained language model that it was made from."""
        if not self.study.model.pretrained_sizes:
            return None
        with storage.reading(self.folder.path / PRETRAINED) as file:
            return Kept.model_validate_json(file.read())

    @property
    def opening(self) -> int:
        """For a language model, the id that stands before a document."""
        return self.tokeniser.end if isinstance(self.tokeniser, Subwords) else ord("\n")

    @cached_property
    def temperature(self) -> float:
        """The temperature fitted on validation: as recorded, or else on the run's data."""
        if self.target is not Target.LABEL:
            raise UserError(f"Only a classifier can be calibrated, and {self.name} is none.")
        if recorded := self.result["temperature"]:
            return recorded
        validation = self.own_data(self.study.data).validation
        return evaluation.fitted_temperature(self.inference, self.weights, validation) or 1.0

    def own_data(self, config: DataConfig) -> Dataset:
        """The data that it was trained on. `config` may say that it has moved."""
        try:
            data = dataset.load(config)
        except UserError as error:
            if config.path != self.study.data.path:
                raise
            raise UserError(f"{error} If the data has moved, give --set data.path=PATH") from error
        if cause := data.difference_from(self.card):
            raise UserError(
                f"{self.name} was trained on other data than data.path gives now: {cause}. To "
                "score new data, use --file."
            )
        return data

    def predict(
        self, inputs: Iterable[Input], *, calibrated: bool = False, abstain_below: float = 0
    ) -> pd.DataFrame:
        """A row an input: `label`, `probability`, a `note`, and `p(NAME)` for every label.

        `calibrated` divides the logits by `temperature`. So does `abstain_below`, which also leaves
        the label missing where its probability is lower than that, or the input says nothing.
        """
        if isinstance(inputs, pd.DataFrame):  # iterating over it would give the columns' names
            raise UserError("Give the table's column of texts, or for pairs zip(a, b).")
        temperature = self.temperature_for(calibrated, abstain_below)
        chunks = chunked([inputs] if isinstance(inputs, str) else inputs)
        tables = [self._predictions(chunk, temperature) for chunk in chunks]
        tables = tables or [self._predictions([], temperature)]
        table = tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)
        if abstain_below:
            unsure = (table.probability < abstain_below) | table.note.str.endswith(
                (_EMPTY, _UNKNOWN)
            )
            table.loc[unsure, "label"] = None
            table.loc[unsure, "note"] = (table.note + "; abstained").str.removeprefix("; ")
        return table.set_axis(inputs.index) if isinstance(inputs, pd.Series) else table

    def temperature_for(self, calibrated: bool, abstain_below: float) -> float:
        check_threshold(abstain_below)
        if not calibrated and not abstain_below:
            return 1.0
        self.inference.objective.check_temperature(self.temperature)
        return self.temperature

    def _predictions(self, inputs: list[Input], temperature: float) -> pd.DataFrame:
        encoded = [self.encode(one) for one in inputs]
        chances = softmax(self.logits(self.padded(encoded)).astype(float) / temperature, -1)
        first = {
            "label": self._label_names.take(chances.argmax(-1)),
            "probability": chances.max(-1),
            "note": pd.array(list(map(self.note, encoded)), "str"),
        }
        # As one block: pandas takes far longer over a column a label than the model does.
        table = pd.concat(
            [pd.DataFrame(first, copy=False), pd.DataFrame(chances)], axis=1, ignore_index=True
        )
        table.columns = self._columns
        return table

    def generate(
        self,
        prompts: str | Iterable[str],
        tokens: int | None = None,
        temperature: float = 0,
        seed: int = 0,
    ) -> list[str]:
        """What it writes after each prompt: by default 100 tokens, or a chain and its answer.

        At a `temperature` of 0 it takes the likeliest token, and above that it samples. A model of
        a corpus stops where it ends the document.
        """
        count = generation.checked_count(self.name, self.study.data, tokens)
        generation.check_sampling(temperature, seed)
        encoded = [self.encode(one) for one in ([prompts] if isinstance(prompts, str) else prompts)]
        for number, one in enumerate(encoded, 1):
            if not len(one[0]) and isinstance(self.tokeniser, Subwords):  # a new document
                one[0] = as_tokens([self.tokeniser.end], len(self.labels))
            if not len(one[0]):
                raise UserError(f"Prompt {number} is empty. The model needs a token to begin from.")
            if note := self.note(one):
                warn(f"prompt {number} is {note}")
        texts, batch = [one[0] for one in encoded], self.inference.batch
        written = generation.continuations(
            self._decoding, self.weights, texts, count, temperature, seed, batch
        )
        if self.task.spell:
            return list(map(self.task.spell, written))
        return list(map(self.tokeniser.text_of, written, texts))

    def texts_of(self, given: Input) -> list[str]:
        """An input's texts, as training would have read them."""
        texts = list(given) if isinstance(given, tuple | list) else [given]
        if len(texts) != self.inputs or not all(isinstance(t, str) for t in texts):
            wanted = "one text" if self.inputs == 1 else "a pair of texts"
            raise UserError(f"Each input must be {wanted}, not {str(given)[:60]!r}.")
        check_is_text(texts)
        cleaned = [self.task.clean(str(one)) for one in texts]
        if self.task.text and self.study.data.lowercase:
            return list(map(tokenisers.lowered, cleaned))
        return cleaned

    def tokens_of(self, one: str) -> Tokens:
        try:
            if self.task.text:
                return self.tokeniser.encode([one])[0]
            if self.task.parse:
                return self.task.parse(one, self.study.data)
            return tokenisers.numbered_tokens(one, self.architecture.vocabulary - 1)
        except ValueError as error:
            raise UserError(f"Cannot read the input {one[:60]!r}: {error}.") from None

    def encode(self, given: Input) -> list[Tokens]:
        """The sequences that the model reads, uncut."""
        texts = self.texts_of(given)
        if start := self.study.data.start:
            return [np.append(as_tokens(start, len(self.labels)), self.tokens_of(texts[0]))]
        return self.tokeniser.encode(texts) if self.task.text else list(map(self.tokens_of, texts))

    def kept(self, count: int) -> range:
        """The positions kept of so many. A language model keeps the end, and others the start."""
        if self.target is Target.NEXT_TOKEN:
            return range(count)[-self.architecture.length :]
        return range(count)[: self.architecture.length]

    def note(self, encoded: list[Tokens]) -> str:
        notes, longest, limit = [], max(map(len, encoded)), self.architecture.length
        if longest > limit:
            end = "last" if self.kept(longest).start else "first"
            notes.append(f"cut to the {end} {limit:,} of {longest:,} tokens")
        separator, unknown = self.architecture.separator, self.tokeniser.unknown
        seen = [side[:limit] for side in encoded]
        own = [side[side != separator] if separator else side for side in seen]
        if not min(map(len, own)):
            notes.append(_EMPTY)
        elif unknown and any((side == unknown).all() for side in own):
            notes.append(_UNKNOWN)
        return "; ".join(notes)

    def padded(self, encoded: list[list[Tokens]]) -> Int[np.ndarray, "examples *pair length"]:
        config = self.architecture
        tokens = np.zeros(
            (len(encoded), config.inputs, config.length), token_type(config.vocabulary)
        )
        for rows, sides in zip(tokens, encoded, strict=True):
            for row, side in zip(rows, sides, strict=True):
                kept = self.kept(len(side))
                row[: len(kept)] = side[kept.start : kept.stop]
        return tokens.reshape(config.tokens_shape(len(encoded), config.length))

    def logits(
        self, tokens: Int[np.ndarray, "examples *pair length"]
    ) -> Float[np.ndarray, "examples classes"]:
        """Each input's logits. With a target at every position, they are those of its last."""
        config = self.architecture
        tokens = np.asarray(tokens, token_type(config.vocabulary))
        lengths = (tokens != 0).sum(-1).reshape(len(tokens), config.inputs).max(1)

        def read(examples: evaluation.Examples, length: int) -> np.ndarray:
            return tokens[examples, ..., :length]

        most = 1 << max(len(tokens) - 1, 0).bit_length()  # each size is compiled
        return evaluation.class_logits(self.inference, self.frozen, read, lengths, most=most)


def check_is_text(texts: Iterable[object]) -> None:
    if broken := [one for one in map(str, texts) if table_rows.SURROGATE.search(one)]:
        raise UserError(f"The input {broken[0][:60]!r} has half of a character, or is not UTF-8.")


def check_threshold(abstain_below: float) -> None:
    if not 0 <= abstain_below <= 1:
        raise UserError(f"The threshold must be a probability, such as 0.8, not {abstain_below}.")


def training_hashes(folder: RunFolder) -> Keys | None:
    """The keys of the texts that a run has trained on, or None if nothing can tell."""
    if (file := folder.path / TRAINING_HASHES).exists():
        return np.frombuffer(file.read_bytes(), "<u8")
    if (config := _settings(folder).data).path:
        with suppress(UserError):
            if (data := dataset.load(config)).fingerprint == folder.record()["data"]["fingerprint"]:
                return data.train.text_keys
    return None


def chunked(items: Iterable) -> Iterator[list]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, CHUNK)), [])


def _words(folder: RunFolder, task: Task, vocabulary: int) -> list[str]:
    """IMDb's models have `data.vocabulary` embeddings, even if the reviews have fewer words."""
    file = folder.path / "vocabulary.json"
    words = storage.read_json(file)
    fewest = len(tokenisers.RESERVED) if task.signature else vocabulary
    if not isinstance(words, list) or not fewest <= len(words) <= vocabulary:
        raise UserError(f"{file} is damaged, or of another run.")
    return words


def _settings(folder: RunFolder) -> Study:
    study = folder.study()
    if not (study.data.tokeniser or task_of(study.data.task).is_corpus):
        return study
    # Its own copy, so that it needs the checkpoint no more.
    if not (folder.path / hub.TOKENISER).exists():
        raise UserError(f"{folder.path} is damaged: it has no {hub.TOKENISER}.")
    data = study.data.model_copy(update={"tokeniser": os.fspath(storage.absolute(folder.path))})
    return study.model_copy(update={"data": data})


def finished(folder: RunFolder) -> tuple[dict, dict]:
    """The record and the result of a run that is done."""
    path = folder.path
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if not folder.started:
        runs = sorted([*path.glob("runs/*/run.json"), *path.glob("*/run.json")])
        hint = f"Give one run, such as {runs[0].parent}" if runs else "Give DIR/runs/RUN."
        raise UserError(f"{path} is not a run's folder: it has no run.json. {hint}")
    record, result = folder.record(), folder.result()
    if result is None:
        raise UserError(f"{path} is unfinished. Run its `wideattn compare` again to finish it.")
    try:
        migrate.check_format(result["format_version"], path)
        if result["status"] != "done":
            raise UserError(f"{path} has no model, since it failed ({result['reason']}).")
        _ = result["steps"], result["best_step"], record["code"]
        _ = [record["data"][key] for key in ("labels", "vocabulary", "fingerprint")]
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: run.json or result.json lacks {error}.") from None
    return record, result
