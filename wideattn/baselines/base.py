"""The interface of a baseline."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Int, Real

from wideattn.data.dataset import Dataset
from wideattn.data.examples import Split
from wideattn.data.source import UNSCORED
from wideattn.data.task import Target
from wideattn.system.errors import UserError

Labels = Int[np.ndarray, " examples"]


@dataclass
class Baseline:
    """A baseline sets `name`, and defines `suits`, `fit` and `predict`."""

    data: Dataset
    metric: str
    checkpoint: str | None
    """Where the study's pretrained model is, if it has one."""

    name: ClassVar[str]
    is_timed: ClassVar[bool] = False
    """Whether the report gives its latency, and so it defines `time`."""

    def suits(self) -> bool:
        """Whether a study of this data has it. By default the task must name it."""
        return self.name in self.data.task.baselines

    def fit(self) -> None:
        """Learns from the training split. It may be tuned on validation."""

    def predict(self, split: Split) -> Real[np.ndarray, "examples *length"]:
        """A label for each example, or a class for each position."""
        raise NotImplementedError

    def score(self, split: Split) -> Real[np.ndarray, " examples"]:
        """Each example's mean score. For a label it is the prediction, which the report scores."""
        if self.data.target is Target.LABEL:
            return self.predict(split)
        targets = split.targets()
        return (self.predict(split) == targets).mean(1, where=targets != UNSCORED)

    def time(self, split: Split) -> dict[str, Any]:
        """The latency for one example, and the size. Nothing else should be running."""
        raise NotImplementedError

    def as_model(self) -> Any:
        """The fitted classifier of texts, as a `Transformer` or a `Bag`, which can be exported."""
        raise UserError(f"The baseline {self.name} cannot be exported. Give a run's folder.")
