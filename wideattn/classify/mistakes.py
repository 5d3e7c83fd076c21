"""The examples that a finished run gets wrong, with their texts."""

import numpy as np
import pandas as pd

from wideattn.config.data import DataConfig
from wideattn.data import preparation
from wideattn.data.examples import ArraySplit
from wideattn.data.task import Target
from wideattn.inference import evaluation
from wideattn.system.errors import UserError
from wideattn.trained.run import TrainedRun


def table(run: TrainedRun, config: DataConfig, split_name: str) -> pd.DataFrame:
    """The surest first, since those are where a wrong label in the data shows."""
    if not run.task.text or run.target is not Target.LABEL:
        raise UserError(
            f"Only a classifier of texts can list its mistakes, and {run.name} is none."
        )
    data = run.own_data(config)
    split = data.splits[split_name]
    assert isinstance(split, ArraySplit)
    scored = evaluation.score(run.inference, run.weights, split, run.study.compare.metric).examples
    wrong = scored[scored.label != scored.prediction]
    stored = set(split.index[wrong.index].tolist())
    every = preparation.texts_in(data.folder, keep_case=True)
    texts = {index: own for index, own in enumerate(every) if index in stored}
    labels = np.array(run.labels, object)
    found = wrong[["example"]].assign(
        label=labels[wrong.label],
        prediction=labels[wrong.prediction],
        probability=wrong.probability,
    )
    for side, name in enumerate(["text", "pair"][: run.inputs]):
        found[name] = [texts[index][side] for index in split.index[wrong.index]]
    return found.sort_values("probability", ascending=False, kind="stable")
