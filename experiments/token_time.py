"""The time of a token that `scaling --target here` predicts, against that which is measured.

python experiments/token_time.py OUT.csv

At each size, the cost of a layer, a weight and the cache is fitted to two shapes, as the command
does. Three shapes of other depths are timed in turn with those, so that the machine's changes of
speed meet all alike.
"""

import sys

from wideattn.system.allocator import keep_freed_memory

keep_freed_memory()  # as the command does

import numpy as np
import pandas as pd

import wideattn
from wideattn.config.sweep import expand
from wideattn.results.law.losses import Recipe
from wideattn.scaling import timing

CONTEXT, ANSWER = 512, 4  # so that 8 layers and 2 are profiled
SIZES, DEPTHS = (2e6, 2e7), (1, 4, 12)


def main(out: str) -> None:
    study = wideattn.load_study("corpus-small")
    recipe, found = Recipe(expand(study)[0].study, study.proportions), []
    for size in SIZES:
        rows = []
        for layers in range(1, 25):
            shape = recipe.proportions.shape_for(layers, size)
            width, _ = recipe.proportions.width_for(shape, size, 8)
            rows.append({"width": width, "layers": layers, "parameters": size, "tokens": 1e7})
        shapes = pd.DataFrame(rows, np.arange(1, 25))
        pairs = timing.to_time(shapes, shapes.loc[ANSWER], CONTEXT)
        others = shapes.loc[list(DEPTHS)]
        both = pd.concat([pairs, others.assign(context=CONTEXT)])
        seconds, programs = timing.token_seconds(both, recipe)
        device = timing.fitted(pairs, seconds[: len(pairs)], recipe, programs)
        three = device.serving(others, recipe.proportions, CONTEXT)
        measured = 1e3 * seconds[len(pairs) :]
        three = three.assign(measured_ms=measured, ratio=three.token_ms / measured)
        found.append(three.assign(layer_us=1e6 * device.layer_seconds, device=device.name))
    table = pd.concat(found).drop(columns="tokens")
    table.to_csv(out, index=False)
    print(table.to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
