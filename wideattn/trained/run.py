"""A finished run's model, opened from its folder alone, on one device."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import softmax

from wideattn import storage
from wideattn.config.schema import Study
from wideattn.config.sweep import Run
from wideattn.console import warn
from wideattn.data import text, tokenisers
from wideattn.data.source import Tokens
from wideattn.data.task import Task
from wideattn.data.tasks import task_of
from wideattn.errors import UserError
from wideattn.model.transformer import Transformer
from wideattn.parallel import mesh
from wideattn.runs import RunFolder
from wideattn.training import checkpoints, evaluation
from wideattn.training.models import architecture, execution_on
from wideattn.training.objectives import objective_of
from wideattn.training.programs import Programs

Input = str | Sequence[str]
"""A text, or for a task of pairs two."""
CHUNK = 1024


def load_run(path: str | os.PathLike[str]) -> "TrainedRun":
    """The weights that scored best on validation, ready to `predict`. Reads no data."""
    return TrainedRun(RunFolder(storage.path_of(path)))


class TrainedRun:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, (record, self.result) = folder, _finished(folder)
        self.study, self.card = _settings(folder), record["data"]
        self.name = storage.absolute(folder.path).name
        self.labels: list[str] = self.card["labels"]
        code = Run({}, self.study).code()  # without the part of a module that is not here
        if not all(one.startswith(code) for one in record["code"]):
            warn(f"{self.name} was made by other model code or training code than this")
        data = self.study.data
        self.task = task_of(data.task)
        by_words = self.task.tokens(data) == "word"
        self.words = _words(folder, self.task, self.card["vocabulary"]) if by_words else None
        sizes = {"vocabulary": self.card["vocabulary"], "classes": len(self.labels)}
        signature = self.task.assumed_signature(data)._replace(**sizes)

        layout = mesh.one_device(mesh.devices_of("auto"))
        # The kernel that training asked for may not exist here, and its optimiser is not needed.
        model = self.study.model.model_copy(update={"kernel": "auto"})
        train = self.study.train.model_copy(update={"optimiser": "adamw"})
        run = Run({}, self.study.model_copy(update={"model": model}))
        self.architecture = architecture(run, layout.device.platform, signature=signature)
        execution = replace(execution_on(layout.device, run, self.architecture), layout=layout)
        self.programs = Programs(self.architecture, execution, objective_of(self.study), train)
        like = self.programs.abstract_state.weights
        self.weights = checkpoints.best_weights(
            folder.checkpoints, self.result["steps"], self.result["best_step"], like
        )
        self._frozen = self.programs.freeze(self.weights)
        self._label_names = pd.array(self.labels, "str")
        each = [f"p({name})" for name in self.labels]
        self._columns = pd.Index(["label", "probability", "note", *each])
        self._tokenise = tokenisers.tokeniser(self.words)

    @cached_property
    def model(self) -> Transformer:
        """An nnx.Module from tokens to logits, with dropout off."""
        return self.programs.blueprint.model(self.weights)

    def predict(self, inputs: Iterable[Input]) -> pd.DataFrame:
        """A row an input: `label`, `probability`, a `note`, and `p(NAME)` for every label."""
        if isinstance(inputs, pd.DataFrame):  # iterating over it would give the columns' names
            raise UserError("Give the table's column of texts, or for pairs zip(a, b).")
        chunks = chunked([inputs] if isinstance(inputs, str) else inputs)
        tables = list(map(self._predictions, chunks)) or [self._predictions([])]
        table = tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)
        return table.set_axis(inputs.index) if isinstance(inputs, pd.Series) else table

    def _predictions(self, inputs: list[Input]) -> pd.DataFrame:
        encoded = [self.encode(one) for one in inputs]
        chances = softmax(self.logits(self.padded(encoded)).astype(float), -1)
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

    def texts_of(self, given: Input) -> list[str]:
        """As training would have read them."""
        texts = list(given) if isinstance(given, tuple | list) else [given]
        if len(texts) != self.architecture.inputs or not all(isinstance(t, str) for t in texts):
            wanted = "one text" if self.architecture.inputs == 1 else "a pair of texts"
            raise UserError(f"Each input must be {wanted}, not {str(given)[:60]!r}.")
        if broken := [one for one in map(str, texts) if text.SURROGATE.search(one)]:
            raise UserError(
                f"The input {broken[0][:60]!r} has half of a character, or is not UTF-8."
            )
        return [self.task.clean(str(one)) for one in texts]

    def tokens_of(self, one: str) -> Tokens:
        try:
            if self.task.text:
                lowercase = self.study.data.lowercase
                return self._tokenise(tokenisers.lowered(one) if lowercase else one)
            if self.task.parse:
                return self.task.parse(one, self.study.data)
            return tokenisers.numbered_tokens(one, self.architecture.vocabulary - 1)
        except ValueError as error:
            raise UserError(f"Cannot read the input {one[:60]!r}: {error}.") from None

    def encode(self, given: Input) -> list[Tokens]:
        """Uncut."""
        return list(map(self.tokens_of, self.texts_of(given)))

    def kept(self, count: int) -> range:
        """Of so many tokens. The next byte depends on a text's end; other tasks keep its start."""
        length = self.architecture.length
        return range(count)[-length:] if self.task.continues_text else range(count)[:length]

    def note(self, encoded: list[Tokens]) -> str:
        lengths = list(map(len, encoded))
        if max(lengths) > (limit := self.architecture.length):
            end = "last" if self.kept(max(lengths)).start else "first"
            return f"cut to the {end} {limit:,} of {max(lengths):,} tokens"
        if not min(lengths):
            return "empty: no token"
        unknown = self.words and any((side == tokenisers.UNKNOWN).all() for side in encoded)
        return "made of unknown words only" if unknown else ""

    def padded(self, encoded: list[list[Tokens]]) -> Int[np.ndarray, "examples *pair length"]:
        config = self.architecture
        tokens = np.zeros((len(encoded), config.inputs, config.length), np.uint16)
        for rows, sides in zip(tokens, encoded, strict=True):
            for row, side in zip(rows, sides, strict=True):
                kept = self.kept(len(side))
                row[: len(kept)] = side[kept.start : kept.stop]
        return tokens.reshape(config.tokens_shape(len(encoded), config.length))

    def logits(
        self, tokens: Int[np.ndarray, "examples *pair length"]
    ) -> Float[np.ndarray, "examples classes"]:
        """With a target at every position, those of each input's last."""
        config, programs, tokens = self.architecture, self.programs, np.asarray(tokens, np.uint16)
        lengths = (tokens != 0).sum(-1).reshape(len(tokens), config.inputs).max(1)

        def infer(examples: evaluation.Examples, length: int) -> jax.Array:
            batch = tokens[examples, ..., :length]
            return programs.inference(len(examples), length)(self._frozen, batch)

        logits = np.empty((len(tokens), config.classes), np.float32)
        most = 1 << max(len(tokens) - 1, 0).bit_length()  # each size is compiled
        for examples, found in evaluation.in_batches(programs, infer, lengths, most):
            logits[examples] = programs.objective.answers(found, lengths[examples])
        return logits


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
    file = folder.path / "config.toml"
    if not file.exists():
        raise UserError(f"{folder.path} is damaged: it has no config.toml.")
    return folder.study()


def _finished(folder: RunFolder) -> tuple[dict, dict]:
    """Its record and its result."""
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
        folder.check_format(result["format_version"])
        if result["status"] != "done":
            raise UserError(f"{path} has no model, since it failed ({result['reason']}).")
        _ = result["steps"], result["best_step"], record["code"]
        _ = [record["data"][key] for key in ("labels", "vocabulary", "fingerprint")]
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: run.json or result.json lacks {error}.") from None
    return record, result
