"""One label an example."""

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from wideattn.data.examples import Split
from wideattn.data.metrics import OF_CLASSES, example_scores
from wideattn.model.heads import Logits
from wideattn.objectives.base import Columns, Objective, Scored, Targets, cross_entropy


class Classification(Objective):
    def head(self, inputs: int) -> str:
        return "classifier" if inputs == 1 else "pair"

    def of_an_example(self, length: int) -> dict[str, jax.ShapeDtypeStruct]:
        return super().of_an_example(length) | {"targets": jax.ShapeDtypeStruct((), np.int32)}

    def losses(self, logits: Logits, targets: Targets, smoothing: float) -> Float[Array, " batch"]:
        return cross_entropy(logits, targets, smoothing)

    def scores(self, logits: Logits, targets: Targets) -> dict[str, Array]:
        return {
            "loss": cross_entropy(logits, targets),
            "prediction": logits.argmax(-1),
            "probability": jax.nn.softmax(logits).max(-1),
        }

    def summary(self, columns: Columns, split: Split, metric: str) -> Scored:
        table = {
            "example": split.examples,
            "label": split.labels,
            "prediction": columns["prediction"],
            "probability": columns["probability"].round(4),
            "length": split.rows["length"],
            "depth": split.rows["depth"],
        }
        if "calibrated" in columns:
            table["calibrated"] = columns["calibrated"].round(4)
        return Scored(means(columns, split.labels), pd.DataFrame(table))


def means(columns: Columns, labels: Int[np.ndarray, " examples"]) -> dict[str, float]:
    each = {name: example_scores(labels, columns["prediction"], name) for name in OF_CLASSES}
    each = {"loss": columns["loss"]} | each
    return {name: float(values.mean(dtype=float)) for name, values in each.items()}
