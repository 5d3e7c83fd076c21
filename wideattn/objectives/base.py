"""The interface of an objective: its head, its loss and its scores."""

import math
from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, Float, Int

from wideattn.config.data import DataConfig
from wideattn.config.sweep import Run
from wideattn.config.train import TrainConfig
from wideattn.data.dataset import Dataset
from wideattn.data.examples import Batch, Examples, Split
from wideattn.model.dropout import Noise
from wideattn.model.heads import Logits
from wideattn.model.tables import Tables
from wideattn.model.transformer import Transformer
from wideattn.store.study_folder import StudyFolder

Targets = Int[Array, "batch *length"]
Columns = dict[str, np.ndarray]
"""The scores of a whole split, with a row an example."""


class Scored(NamedTuple):
    scores: dict[str, Any]
    examples: pd.DataFrame
    """A row an example, as in predictions.csv."""


class Place(NamedTuple):
    """A run in its study's folder."""

    run: Run
    data: Dataset
    folder: StudyFolder
    prerequisites: list[Run]


class Objective:
    further_cost: ClassVar[str] = ""
    """For `plan`, a sentence on any work that it takes beside the steps."""
    scores_its_logits: ClassVar[bool] = True
    """It defines `scores`, and scoring shares the program of `logits`. Otherwise `scores_of`."""
    frozen: ClassVar[tuple[str, ...]] = ()
    """The weights that it does not train."""

    def __init__(self, data: DataConfig) -> None:
        self.data = data

    def head(self, inputs: int) -> str:
        """The head's name in `HEADS`, for examples of so many sequences."""
        raise NotImplementedError

    def most_rows(self, classes: int, platform: str) -> float:
        """The most rows of logits that a device holds at a time."""
        return math.inf

    def of_an_example(self, length: int) -> dict[str, jax.ShapeDtypeStruct]:
        """The arrays that it reads of a batch beside the tokens, without the batch's axis."""
        return {"weights": jax.ShapeDtypeStruct((), np.float32)}

    def training_losses(
        self, model: Transformer, batch: Batch, noise: Noise, config: TrainConfig
    ) -> dict[str, Float[Array, " batch"]]:
        """Each example's losses. Their sum is minimised, and each is logged under its name."""
        logits = model(batch["tokens"], noise)
        return {"loss": self.losses(logits, batch["targets"], config.label_smoothing)}

    def losses(self, logits: Logits, targets: Targets, smoothing: float) -> Float[Array, " batch"]:
        raise NotImplementedError

    def logits(
        self, model: Transformer, tokens: Int[Array, "batch *pair length"], frozen: Tables | None
    ) -> Logits:
        """The logits that are scored, and that `predict` answers from."""
        return model(tokens, frozen=frozen)

    def scores(self, logits: Logits, targets: Targets) -> dict[str, Array]:
        """Each example's scores, computed on the device so that logits never come to the host."""
        raise NotImplementedError

    def scores_of(self, model: Transformer, batch: Batch) -> dict[str, Array]:
        """Each example's scores, where the logits that they need are too many to be kept."""
        raise NotImplementedError

    def summary(self, columns: Columns, split: Split, metric: str) -> Scored:
        raise NotImplementedError

    def answers(
        self, logits: Float[Any, "batch *length classes"], lengths: Int[Any, " batch"]
    ) -> Float[Any, "batch classes"]:
        """The logits that `predict` gives for inputs of these lengths."""
        return logits

    def temperature(self, logits_of: Callable[[Examples], Any], validation: Split) -> float | None:
        """The number that divides the logits to calibrate them, if it has one."""
        return None

    def check_temperature(self, temperature: float) -> None:
        """Warns if it says that the model's confidence means little."""

    # The rest is for one that trains on something else than the data's own training split.

    def training_size(self, data: Dataset, train: TrainConfig) -> int:
        return len(data.train)

    def warnings(self, data: Dataset, train: TrainConfig) -> list[str]:
        return []

    def check(self, place: Place, afresh: Collection[str]) -> None:
        """Refuses, before anything trains, what will not do. `afresh` names the runs to clear."""

    def prepared(self, place: Place, devices: list[Any]) -> tuple[Dataset, dict[str, Any]]:
        """The data to train on, and what the run's result is to say of it."""
        return place.data, {}


def cross_entropy(logits: Logits, targets: Targets, smoothing: float = 0) -> Array:
    if not smoothing:
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets)
    smoothed = optax.smooth_labels(jax.nn.one_hot(targets, logits.shape[-1]), smoothing)
    return optax.softmax_cross_entropy(logits, smoothed)
