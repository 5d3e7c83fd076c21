"""The study that trains a shape that the law has chosen, and how long that would take."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from wideattn.config.keys import Settings, defaults, settings_of, show, validate
from wideattn.config.loading import read_study
from wideattn.config.schema import Study
from wideattn.config.shapes import Proportions
from wideattn.config.sweep import expand
from wideattn.config.train import BUDGETS
from wideattn.results.law.losses import Recipe
from wideattn.scaling.family import Family
from wideattn.system.errors import UserError

_PRESETS = ("corpus", "corpus-small", "lm", "lm-small")
_FEWEST_IDS, _FEWEST_STEPS = 512, 1000


def completed(recipe: Recipe | None, family: Family) -> Recipe:
    """One that builds models of the family's parameters. A table takes the preset's."""
    outer_rows = round(family.parameters[2])
    if recipe and recipe.proportions.outer_rows:
        return recipe
    if recipe:
        return recipe._replace(proportions=recipe.proportions._replace(outer_rows=outer_rows))
    if outer_rows < _FEWEST_IDS:  # the table does not count embeddings
        study = read_study("corpus")
        return Recipe(study, study.model.proportions)
    # Beside the ids, there are a row for padding, the last norm, and two norms a layer.
    study = read_study("corpus")
    data = study.data.model_copy(update={"vocabulary": outer_rows - 2})
    study = study.model_copy(update={"data": data})
    return Recipe(study, study.model.proportions._replace(outer_rows=outer_rows, layer_rows=2))


def key_heads(width: Any, usual: Proportions) -> Any:
    """Of one width or of many, where all heads together are about as wide as the stream."""
    return np.maximum(np.round(width / usual.head_dim / usual.queries_per_key), 1)


def study_for(row: Any, recipe: Recipe) -> Study:
    """The recipe at the row's width, layers and tokens, with the MLP that its parameters allow."""
    usual, width, layers = recipe.proportions, int(row.width), int(row.layers)
    heads = usual.queries_per_key * int(key_heads(width, usual))
    norms = 2 * usual.head_dim * recipe.study.model.qk_norm
    a_layer = ((row.parameters - layers * norms) / width - usual.outer_rows) / layers
    attention = usual.attention_matrices * heads * usual.head_dim + usual.layer_rows
    mlp_dim = max(int((a_layer - attention) / usual.mlp_matrices), 1)
    # The roundest that loses under a hundredth of the MLP.
    step = next(step for step in (64, 32, 16, 8, 4, 2, 1) if mlp_dim % step <= mlp_dim / 100)

    settings = settings_of(recipe.study)
    del settings["train.steps"]
    cleared = ("depths", "parameters", "width_multiple", "model.classifier_dim")
    settings |= dict.fromkeys([*cleared, *(f"train.{name}" for name in BUDGETS[1:])])
    settings |= {"name": "best", "shapes": [f"{layers}x{heads}"], "hold": "none", "seeds": [0]}
    settings |= {"model.width": width, "train.tokens": int(row.tokens), "fitted": []}
    if not recipe.study.data.path:  # a table's recipe is a preset's, which is for far more tokens
        fitting = max(row.tokens / recipe.study.data.length / _FEWEST_STEPS, 1)
        settings["train.batch"] = min(recipe.study.train.batch, 2 ** int(np.log2(fitting)))
    return validate(settings | {"model.mlp_dim": mlp_dim - mlp_dim % step})


def as_toml(study: Study) -> str:
    """The shortest file that gives the study, by extending a preset if one will do."""
    wanted = _settings(study)

    def differing(base: Settings) -> Settings:
        return {k: v for k, v in wanted.items() if v is not None and v != base.get(k)}

    ways = [differing(defaults())]
    for preset in _PRESETS:
        with suppress(UserError):
            changes = differing(_settings(read_study(preset))) | {"name": study.name}
            if _settings(read_study(preset, changes)) == wanted:
                ways.append({"extends": preset} | changes)
    return "".join(f"{key} = {show(value)}\n" for key, value in min(ways, key=len).items())


def _settings(study: Study) -> Settings:
    """Without those that are filled in."""
    filled_in = ("fitted",) if study.counts_steps else ("fitted", "train.steps")
    return {key: value for key, value in settings_of(study).items() if key not in filled_in}


def training(shapes: pd.DataFrame, recipe: Recipe, name: str) -> pd.DataFrame:
    """For each shape, `plan`'s lower bound on a run's chip-hours, and whether it fits."""
    from wideattn.profiling import described, forecast  # only this needs JAX
    from wideattn.profiling.chips import Cluster

    target, rows = Cluster.parse(name), []
    devices = described.devices(target)
    for row in shapes.itertuples():
        (run,) = expand(study_for(row, recipe))
        found = forecast.by_compiler(run, target, devices)
        seconds = found.step_seconds * found.spec.train.steps
        rows.append(
            {
                "least_chip_hours": seconds * target.chips / 3600,
                "fits": found.memory is not None and found.memory <= target.chip.usable_memory,
                "source": found.source,
            }
        )
    return pd.DataFrame(rows, shapes.index)
