"""Where a classifier goes wrong, and how far its probabilities can be trusted."""

import numpy as np
import pandas as pd

from wideattn.report.render.document import Block, Heading, Paragraph, Table
from wideattn.results.entries import Outcome
from wideattn.results.statistics import calibration_error

MANY = 10
"""With more classes than this, a row for each is too much to read."""
_THRESHOLDS = (0.5, 0.7, 0.8, 0.9, 0.95)


def mistakes(run: Outcome) -> list[Block]:
    table, labels = run.predictions, np.array(run.record["data"]["labels"], object)
    wrong = table[table.label != table.prediction]
    if len(labels) <= MANY or wrong.empty:
        return []
    by_class = (table.label == table.prediction).groupby(table.label).agg(["mean", "size"])
    worst = by_class[by_class["mean"] < 1].nsmallest(MANY, "mean")
    classes = {
        "class": labels[worst.index],
        "in test": worst["size"].to_numpy(),
        "right, %": [f"{100 * share:.1f}" for share in worst["mean"]],
    }
    counts = wrong.groupby(["label", "prediction"]).size().nlargest(MANY).reset_index(name="times")
    pairs = {"class": labels[counts.label], "taken for": labels[counts.prediction]}
    name = run.run.name
    return [
        Heading("Mistakes"),
        Table("worst-classes", pd.DataFrame(classes), f"The worst classes of {name}."),
        Table(
            "confused-pairs",
            pd.DataFrame(pairs | {"times": counts.times}),
            "Its commonest confusions. `wideattn mistakes` lists every mistake with its text.",
        ),
    ]


def trust(run: Outcome) -> list[Block]:
    table = run.predictions
    right = (table.label == table.prediction).to_numpy()
    gap = f"{100 * calibration_error(table.probability.to_numpy(), right):.1f} points"
    words = f"On the test set, the probabilities of {run.run.name} are off by {gap} on average."
    if run.result["temperature"] is None:
        return [Heading("Probabilities"), Paragraph(words)]
    chances = table.calibrated.to_numpy()
    words += (
        f" With a temperature of {run.result['temperature']:.2f}, fitted on validation, they are "
        f"off by {100 * calibration_error(chances, right):.1f}; `--calibrated` applies it. "
        "This holds for inputs like the data. One of no class at all can still look certain."
    )
    rows = [
        {
            "abstain below": threshold or "never",
            "answered, %": f"{100 * answered.mean():.1f}",
            "of those right, %": f"{100 * right[answered].mean():.1f}" if answered.any() else "",
        }
        for threshold in (0, *_THRESHOLDS)
        for answered in [chances >= threshold]
    ]
    caption = "Accuracy against coverage, under `wideattn predict --abstain-below`."
    return [
        Heading("Probabilities"),
        Paragraph(words),
        Table("coverage", pd.DataFrame(rows), caption),
    ]
