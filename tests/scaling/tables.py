"""Tables of losses that a known law made."""

import itertools
import json

import numpy as np
import pandas as pd
from etils import epath

from wideattn.scaling import command


def of_shape(t):
    """With `of_size`, about the law that Gemstones published."""
    return 3 / t.width**0.22 + 0.8 / t.layers**0.48


def of_size(t):
    return 440 / t.parameters**0.36 + 35_000 / t.tokens**0.49 + 1.5


def known(t):
    return of_shape(t) + of_size(t)


def models(sizes=(2e7, 6e7, 2e8, 6e8), ratios=(16, 64, 256), budgets=(20, 60, 180)):
    rows = []
    for size, ratio, each in itertools.product(sizes, ratios, budgets):
        layers = round((size / 12 / ratio**2) ** (1 / 3))
        width = round((size / 12 / layers) ** 0.5)
        parameters = 12 * layers * width**2 + 8000 * width
        rows.append((width, layers, parameters, round(each * size)))
    table = pd.DataFrame(rows, columns=["width", "layers", "parameters", "tokens"])
    return table.assign(loss=known(table))


def noisy(table, rng, of_a_model=0.002, of_a_run=0.002):
    own = rng.normal(size=len(table))[table.groupby(["width", "layers"]).ngroup()]
    noise = of_a_model * own + of_a_run * rng.normal(size=len(table))
    return table.assign(loss=table.loss * np.exp(noise))


def run(folder, table, **options):
    """law.json, and the words of the report's start. `table` may be a file's text."""
    text = table if isinstance(table, str) else table.to_csv(index=False)
    (folder / "losses.csv").write_text(text)
    asked = command.Question(**options)
    blocks = command.scaling([str(folder / "losses.csv")], epath.Path(folder / "law"), asked)
    return json.loads((folder / "law/law.json").read_text()), str(blocks)
