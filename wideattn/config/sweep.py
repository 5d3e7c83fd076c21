"""A study's runs: sweep points x shapes x seeds, and what makes two runs the same."""

import itertools
import re
from dataclasses import dataclass
from typing import Any

from wideattn.config.attention import only_options_of
from wideattn.config.keys import Settings, settings_of, validate
from wideattn.config.schema import Study
from wideattn.errors import UserError
from wideattn.provenance import digest
from wideattn.shapes import Shape

TUNED = "train.learning_rate"
# These choose runs, or say how they are reported.
_OF_THE_STUDY = ("name", "shapes", "total_heads", "seeds", "sweep.", "profile.", "compare.")
# These say how a run is computed, and leave its result alone.
_OF_THE_MACHINE = (
    *("mesh.", "data.path", "model.kernel", "model.remat"),
    *("train.checkpoint_every", "train.accumulate", "train.steps_per_call"),
)


@dataclass(frozen=True)
class Run:
    """One shape, one seed, one point of the sweep."""

    point: Settings
    study: Study
    """A study of this run alone, with what `hold` decides filled in."""

    @property
    def shape(self) -> Shape:
        return self.study.family[0]

    @property
    def seed(self) -> int:
        return self.study.seeds[0]

    @property
    def name(self) -> str:
        swept = [f"{key.rpartition('.')[2]}={slug(value)}" for key, value in self.point.items()]
        return "-".join([str(self.shape), *swept, f"seed{self.seed}"])


def slug(value: Any) -> str:
    """A value as part of a file name. Distinct values stay distinct."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    safe = re.sub(r"^\.|[^\w.+-]", "_", text)[-48:]
    return text if safe == text else f"{safe}_{digest(text)[:6]}"


def expand(study: Study) -> list[Run]:
    for key in study.sweep:
        if key == "data.task" or key.startswith(_OF_THE_STUDY):
            raise UserError(f"{key} cannot be swept; use one study for each of its values.")
    keys = sorted(study.sweep, key=lambda key: (key == TUNED, key != "model.attention", key))
    grid = itertools.product(*(study.sweep[key] for key in keys))
    points: list[Settings] = []
    for values in grid:
        point = dict(zip(keys, values, strict=True))
        # One type's swept option must not repeat the runs of the others.
        point = only_options_of([point.get("model.attention", study.model.attention)], point)
        points += [point] * (point not in points)
    runs = itertools.product(points, study.family, study.seeds)
    return [single_run(study, shape, seed, point) for point, shape, seed in runs]


def single_run(study: Study, shape: Shape, seed: int, point: Settings) -> Run:
    tables = ("sweep.", "mesh.shapes.")
    unswept = {k: v for k, v in settings_of(study).items() if not k.startswith(tables)}
    attention = point.get("model.attention", study.model.attention)
    at_point = validate(only_options_of([attention], unswept | point))
    settings = settings_of(at_point)
    alone: Settings = {
        "shapes": [str(shape)],
        "total_heads": None,
        "seeds": [seed],
        "compare.reference": None,
    }
    alone |= {f"mesh.{axis}": size for axis, size in study.mesh.shapes.get(str(shape), {}).items()}
    validated_point = {key: settings[key] for key in point}  # 0 and 0.0 must name one run
    return Run(validated_point, validate(settings | alone | _held(at_point, shape)))


def _held(study: Study, shape: Shape) -> Settings:
    model, deepest = study.model, study.family[0]
    held = {"model.classifier_dim": model.classifier_dim or model.mlp_dim}
    if study.hold == "heads+mlp":
        total = model.mlp_dim * deepest.layers
        if total % shape.layers:
            raise UserError(
                f'{shape} breaks hold = "heads+mlp": {deepest.layers} layers x model.mlp_dim = '
                f"{total} does not split over {shape.layers} layers. "
                f"Make model.mlp_dim a multiple of {shape.layers}."
            )
        held["model.mlp_dim"] = total // shape.layers
    return held


def model_key(run: Run) -> str:
    """The same for runs that share programs: all but the seed and the learning rate agree."""
    return digest(run.shape, untuned(run.point), untuned(identity(run.study)))


def distinct_models(runs: list[Run]) -> list[Run]:
    """The first run of each model."""
    first: dict[str, Run] = {}
    for run in runs:
        first.setdefault(model_key(run), run)
    return list(first.values())


def untuned(point: Settings) -> Settings:
    return {key: value for key, value in point.items() if key != TUNED}


def identity(study: Study) -> Settings:
    """The settings that decide results, and so may not change within an output folder."""
    free = (*_OF_THE_STUDY, *_OF_THE_MACHINE)
    used = study.sweep.get("model.attention", [study.model.attention])
    return {"sweep": sorted(study.sweep)} | {
        key: value
        for key, value in only_options_of(used, settings_of(study)).items()
        if not key.startswith(free) and key not in study.sweep
    }
