"""The interface of a task: how its data is read, and all that other code may know of it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from wideattn.config.data import Common, DataConfig
from wideattn.config.schema import Study
from wideattn.data.source import Draw, Signature, Source, Tokens
from wideattn.data.tokens import encoders
from wideattn.data.tokens.tokenisers import BYTE_VOCABULARY, Bytes, Tokeniser, Words
from wideattn.model.settings.section import Unused, is_own
from wideattn.system.errors import UserError

_MOST_IDS = 2**20  # four times as many as Gemma has
_MOST_GENERATED = 20_000_000


class Target(Enum):
    """What a model is asked for. Other code asks this, and not a task's settings."""

    LABEL = "a class"
    POSITIONS = "a class at each position"
    NEXT_TOKEN = "the next token"
    CHAIN = "a chain of thought, and then the answer"


@dataclass(frozen=True)
class Task:
    """`Task(read, signature)`: how a kind of data is read, and what a model is asked for."""

    read: Callable[[DataConfig], Source]
    """Reads or generates the examples, given the study's `[data]` settings."""
    signature: Signature | Callable[[DataConfig], Signature] | None
    """The sizes that a model must have; None if only the data can tell."""
    without_path: Literal["downloaded", "generated", "unavailable"] = "generated"
    """Where the data comes from if `data.path` is not set."""
    options: tuple[str, ...] = ("path",)
    """The settings of [data] that it reads, beside the length, the seed and the two sizes.

    By default that is `("path",)`.
    """

    # What is learned.

    per_position: bool = False
    """It has a target at every position, and not a label an example.

    The study then needs `model.pool = "none"`.
    """
    metrics: tuple[str, ...] = ("accuracy", "balanced_accuracy")
    """What `compare.metric` may be. Balancing needs a label an example."""
    continues_text: bool = False
    """The target is the next token, so the model must be causal, and an input keeps its end."""
    fresh: Draw | None = None
    """Draws tokens and targets of a shape, for training that never sees an example twice."""
    baselines: tuple[str, ...] = ()
    """Beside those that every task has."""

    # How inputs become tokens.

    text: Literal["byte", "word", "chosen"] | None = None
    """The tokens that its strings become, if it yields strings.

    `text="byte"` needs `Signature(257, classes)`.
    """
    clean: Callable[[str], str] = str
    """What reading did to each text, and `predict` must do too."""
    parse: Callable[[str, DataConfig], Tokens] | None = None
    """If it yields tokens, a function from a typed input and the settings to its tokens.

    By default it reads numbers from 0.
    """
    spell: Callable[[Tokens], str] | None = None
    """If a model of it can write, the text of the tokens that it wrote."""
    image_side: Callable[[DataConfig], int] | None = None
    """If its tokens are a square image, a function from the settings to the pixels in a row.

    It allows `model.patch`.
    """
    symbols: tuple[str, ...] | None = None
    """The names of its tokens, by id, where numbers would not do."""

    # How results read.

    describe_label: Callable[[str], str] = str
    depth_name: str = "nesting depth"
    """What `Example.depth` counts, in a built-in task."""
    tracks_state: bool = False
    """The report says how far into the input each model stays right, for a built-in task."""
    explainable: bool = True
    """False if deleting a token changes the meaning of all later ones, as in an image."""

    is_corpus: bool = False
    """Its data is a stream of tokens that stays on disk, and not examples from `read`."""

    def target(self, config: DataConfig) -> Target:
        if config.chain:
            return Target.CHAIN
        if self.continues_text:
            return Target.NEXT_TOKEN
        return Target.POSITIONS if self.per_position else Target.LABEL

    def tokens(self, config: DataConfig) -> str | None:
        """What a text becomes: "byte", "word", or "subword" for a pretrained tokeniser."""
        if config.tokeniser:
            return "subword"
        return config.tokens if self.text == "chosen" else self.text

    def tokeniser(self, config: DataConfig, words: list[str] | None) -> Tokeniser:
        if config.tokeniser:
            return encoders.of(config)
        return Bytes() if words is None else Words(words)

    def declared_signature(self, config: DataConfig) -> Signature:
        """The signature of examples as they are read, with two classes if only data can tell."""
        if self.signature is None:
            return Signature(BYTE_VOCABULARY, 2, 2 if config.pair_column else 1)
        return self.signature(config) if callable(self.signature) else self.signature

    def assumed_signature(self, config: DataConfig) -> Signature:
        """The signature that a model gets, with a full vocabulary. It reads no data."""
        known = self.declared_signature(config)
        if config.tokeniser:
            pieces = encoders.of(config)
            return known._replace(vocabulary=pieces.size, inputs=1, separator=pieces.separator)
        if self.tokens(config) == "word":
            return known._replace(vocabulary=config.vocabulary)
        return known

    def real_signature(self, config: DataConfig, labels: list, words: list | None) -> Signature:
        """The signature of data that has been read, and found to have these labels and words."""
        known = self.assumed_signature(config)
        if self.signature:
            return known
        return known._replace(vocabulary=len(words or ()) or known.vocabulary, classes=len(labels))

    def unused(self, config: DataConfig) -> Unused:
        tokens, name = self.tokens(config), config.task
        for key in DataConfig.model_fields.keys() - {
            *Common.model_fields,
            *self.options,
            "train_unknown",
        }:
            yield f"data.{key}", f'the task "{name}" does not read it'
        if tokens != "word":
            yield "data.train_unknown", "the tokens are not words"
        if "vocabulary" in self.options and tokens not in ("word", "bpe"):
            yield "data.vocabulary", 'data.tokens is not "word"'
        if not config.quoted:
            yield "data.quote", "data.quoted is false"
        if self.fresh:
            yield "train.group_lengths", f'the task "{name}" draws inputs of one length'
        if tokens == "subword" or self.declared_signature(config).inputs == 1:
            yield "model.compare_pairs", "the model encodes one sequence an example"

    def check(self, study: Study) -> None:
        """Refuses settings of one run that it cannot be learned with."""
        data, model, train, name = study.data, study.model, study.train, study.data.task
        target, metric = self.target(data), study.compare.metric
        has_label = target is Target.LABEL
        if data.chain and "chain" not in self.options:
            raise UserError(f"data.chain is for the task a5, and not {name}.")
        self.check_tokens(study)
        self._check_sizes(data)
        known = self.declared_signature(data)
        writes_tokens = target is Target.NEXT_TOKEN and known.vocabulary == known.classes + 1
        if model.tie_embeddings and not writes_tokens:
            raise UserError(
                f"model.tie_embeddings is for a language model, and {name} trains none."
            )
        if model.tie_embeddings and train.denoise:
            raise UserError("model.tie_embeddings cannot be combined with train.denoise.")
        if has_label == (model.pool == "none"):
            fitting = '"cls" or "mean"' if has_label else '"none", a target at every position'
            hint = "" if is_own(name) else f"; the preset {name} has it"
            raise UserError(f"{name} needs model.pool = {fitting}{hint}.")
        if target is Target.NEXT_TOKEN and not model.causal:
            raise UserError(
                f"{name} needs model.causal = true, or the model would read its targets."
            )
        if not has_label and (metric == "balanced_accuracy" or train.class_weight != "none"):
            raise UserError(f"{name} has no classes to balance.")
        if metric not in self.metrics:
            suited = " or ".join(self.metrics)
            raise UserError(
                f'compare.metric = "{metric}" does not suit {name}, which takes {suited}.'
            )
        if self.fresh and train.epochs:
            raise UserError(f"{name} draws fresh data and so has no epochs; set train.steps.")
        if train.curriculum and not self.fresh:
            raise UserError(
                f"train.curriculum is for a task that draws fresh data, and not {name}."
            )
        if model.patch:
            self._check_patch(study)
        train.check_teacher(name, classifies_texts=has_label and bool(self.text))

    def check_tokens(self, study: Study) -> None:
        data, name = study.data, study.data.task
        if data.tokens == "bpe":
            raise UserError(f'data.tokens = "bpe" is for the task corpus, and not {name}.')
        if data.tokeniser and not study.model.pretrained:
            raise UserError(
                f"data.tokeniser is for the task corpus. For {name} it follows model.pretrained."
            )
        if data.tokeniser and not (self.text and self.target(data) is Target.LABEL):
            raise UserError(f"A pretrained model classifies texts, and {name} is no such task.")
        if data.tokeniser and data.length < 4:
            raise UserError("A pretrained model needs a data.length of at least 4.")

    def _check_sizes(self, data: DataConfig) -> None:
        is_only_a_cap = self.signature is None and data.path
        if (
            self.tokens(data) in ("word", "bpe")
            and not is_only_a_cap
            and data.vocabulary > _MOST_IDS
        ):
            raise UserError(
                f"data.vocabulary = {data.vocabulary:,} would be the rows of the model's table, "
                f"and the limit is {_MOST_IDS:,}."
            )
        examples = max(data.train_examples or 0, data.eval_examples or 0)
        if self.without_path == "generated" and not data.path and examples > _MOST_GENERATED:
            raise UserError(
                f"{data.task} would have to generate {examples:,} examples, and the limit is "
                f"{_MOST_GENERATED:,}. Lower data.train_examples or data.eval_examples."
            )

    def _check_patch(self, study: Study) -> None:
        data = study.data
        if not self.image_side:
            raise UserError(
                f"model.patch is for images, and not {data.task}. For text, see model.ngrams."
            )
        if data.length != (pixels := self.image_side(data) ** 2):
            raise UserError(f"model.patch needs the whole image: set data.length = {pixels}.")
        if max(study.profile.lengths, default=0) > pixels:
            raise UserError(f"With model.patch, profile.lengths cannot pass the image's {pixels}.")
        if study.model.causal or study.train.denoise:
            raise UserError(
                "A patch shows a pixel's neighbours, which model.causal and train.denoise must "
                "hide. Turn those off, or set model.patch = 0."
            )
