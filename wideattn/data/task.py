"""The interface of a task: how its data is read, and all that other code may know of it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

import numpy as np

from wideattn.config.data import DataConfig
from wideattn.data.source import Sequences, Signature, Source, Tokens
from wideattn.data.tokens import encoders
from wideattn.data.tokens.tokenisers import BYTE_VOCABULARY, Bytes, Tokeniser, Words

Draw = Callable[[DataConfig, np.random.Generator, tuple[int, int]], tuple[Sequences, Sequences]]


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
