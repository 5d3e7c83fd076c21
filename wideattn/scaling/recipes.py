"""The study that trains a shape that the law has chosen, and how fast that shape would be."""

from typing import Any

import pandas as pd

from wideattn.config.keys import settings_of, validate
from wideattn.config.schema import Study
from wideattn.config.sweep import expand
from wideattn.config.train import BUDGETS
from wideattn.scaling.answer import Family


def study_for(row: Any, recipe: Study, family: Family) -> Study:
    """The recipe at the row's width, layers and tokens, with an MLP in the family's proportion."""
    usual, multiple = recipe.model.proportions, recipe.width_multiple or 8
    width, layers, group = int(row.width), int(row.layers), usual.queries_per_key
    heads = group * max(round(width / usual.head_dim / group), 1)
    a_layer = family.parameters[0] * width + family.parameters[1]
    mlp_dim = (a_layer - usual.attention_matrices * heads * usual.head_dim) / usual.mlp_matrices
    settings = {k: v for k, v in settings_of(recipe).items() if not k.startswith("sweep.")}
    cleared = ("depths", "parameters", "width_multiple", "model.classifier_dim")
    settings |= dict.fromkeys([*cleared, *(f"train.{name}" for name in BUDGETS[1:])])
    settings |= {"name": "best", "shapes": [f"{layers}x{heads}"], "hold": "none", "seeds": [0]}
    settings |= {"model.width": width, "train.tokens": int(row.tokens)}
    return validate(settings | {"model.mlp_dim": multiple * max(round(mlp_dim / multiple), 1)})


def speeds(shapes: pd.DataFrame, recipe: Study, family: Family, name: str) -> pd.DataFrame:
    """For each shape, `plan`'s lower bounds on a target: a run's chip-hours, and a token's ms."""
    from wideattn.profiling import described, estimates, forecast  # only this needs JAX
    from wideattn.profiling.chips import Cluster

    target, rows = Cluster.parse(name), []
    devices = described.devices(target)
    for row in shapes.itertuples():
        (run,) = expand(study_for(row, recipe, family))
        found = forecast.by_compiler(run, target, devices)
        token = estimates.least_token_seconds(
            found.spec.architecture, found.spec.sizes, 1, target.chip
        )
        rows.append(
            {
                "least_chip_hours": found.step_seconds
                * target.chips
                * found.spec.train.steps
                / 3600,
                "least_token_ms": 1e3 * token,
                "fits": found.memory is not None and found.memory <= target.chip.usable_memory,
                "source": found.source,
            }
        )
    return pd.DataFrame(rows, shapes.index)
