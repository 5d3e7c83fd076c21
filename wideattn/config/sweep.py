"""A study's runs: sweep points x shapes x seeds, and what makes two runs the same."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import to_jsonable_python

from wideattn.config.fields import MOST_RUNS, MOST_WEIGHTS
from wideattn.config.keys import Settings, settings_of, validate
from wideattn.config.schema import OF_EQUAL_WEIGHTS, OF_SHAPES, ROWS, Study
from wideattn.config.shapes import Shape
from wideattn.config.train import BUDGETS, SOURCE, TrainConfig
from wideattn.model.settings.attention import only_options_of
from wideattn.model.settings.blocks import block_traits
from wideattn.model.settings.section import is_own
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

NEAR_ENOUGH = 0.05
TUNED = "train.learning_rate"
SWEPT_BUDGETS = {"train.steps", "train.tokens", "train.tokens_per_parameter"}
_PLUGGABLE = ("data.task", "model.attention", "model.block", "train.optimiser")
_ONE_A_STUDY = ("data.task", "model.pretrained", "model.revision", "model.sha256")
# These choose runs, or say how they are reported.
_OF_THE_STUDY = (
    "name",
    *OF_SHAPES,
    "sizes",
    "seeds",
    "fitted",
    "sweep.",
    "profile.",
    "compare.",
)
# These say how a run is computed, and leave its result alone.
_OF_THE_MACHINE = (
    *("mesh.", "data.path", "model.kernel", "model.remat", "model.unroll"),
    *("data.extra_texts", "train.teacher"),  # a student's teacher.json says what they hold
    *("model.pretrained", "model.revision", "data.tokeniser"),  # model.sha256 says what they hold
    *("data.labels_as_text", "data.fit_length"),  # the data's fingerprint says what they did
    *("train.checkpoint_every", "train.accumulate", "train.steps_per_call"),
)


@dataclass(frozen=True)
class Run:
    """One shape, one seed, one point of the sweep."""

    point: Settings
    study: Study
    """A study of this run alone, with what `hold` decides filled in."""
    reference: "Run | None" = None
    """The reference shape's run, if this one is to have as many FLOPs as that."""
    is_trial: bool = False
    """It only tries a learning rate."""

    @property
    def shape(self) -> Shape:
        return self.study.family[0]

    @property
    def seed(self) -> int:
        return self.study.seeds[0]

    @property
    def own_code(self) -> Settings:
        """The settings that name a user's own module."""
        settings = settings_of(self.study)
        return {key: settings[key] for key in _PLUGGABLE if is_own(settings[key])}

    @property
    def name(self) -> str:
        return f"{_name(self.shape, self.point)}-seed{self.seed}"

    @property
    def model_name(self) -> str:
        """The name without the seed and the learning rate."""
        return _name(self.shape, untuned(self.point))

    def changed(self, **sections: Settings) -> "Run":
        """The run with other values, which are not checked: `changed(model={"width": 8})`."""
        new = {key: getattr(self.study, key).model_copy(update=v) for key, v in sections.items()}
        return replace(self, study=self.study.model_copy(update=new))

    def for_inference(self) -> "Run":
        """The run on one device, and without a budget that would take its data to decide."""
        mesh = {"data": 1, "fsdp": 1, "tensor": 1, "pipeline": 1}
        return Run(self.point, self.study).changed(
            mesh=mesh, train={"epochs": None, "steps_per_call": 1}
        )


def _name(shape: Shape, point: Settings) -> str:
    swept = [f"{key.rpartition('.')[2]}={slug(value)}" for key, value in point.items()]
    return "-".join([str(shape), *swept])


def as_columns(point: Settings) -> Settings:
    """The swept values, for a table in which `parameters` is a model's measured size."""
    names = {"parameters": "sweep.parameters"}
    return {names.get(key, key): as_typed(key, value) for key, value in point.items()}


def as_typed(key: str, value: Any) -> Any:
    """TOML has no null, so a word stands for it."""
    if value is not None:
        return value
    return "all" if key.endswith("_examples") else "none"


def slug(value: Any) -> str:
    """A value as part of a file name. Distinct values stay distinct."""
    if isinstance(value, tuple):
        return "+".join(map(str, value)) or "none"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    safe = re.sub(r"^\.|[^\w.+-]", "_", text)[-48:]
    return text if safe == text else f"{safe}_{digest(text)[:6]}"


def expand(study: Study) -> list[Run]:
    for key in study.sweep:
        if key in _ONE_A_STUDY or key.startswith(_OF_THE_STUDY):
            raise UserError(f"{key} cannot be swept; use one study for each of its values.")
    keys = sorted(study.grid, key=lambda key: (key == TUNED, key != "model.attention", key))
    grid = itertools.product(*(study.grid[key] for key in keys))
    points: list[Settings] = []
    for values in grid:
        point = dict(zip(keys, values, strict=True))
        # One type's swept option must not repeat the runs of the others.
        in_use = _in_use(settings_of(study) | point)
        point = {key: value for key, value in point.items() if key in in_use}
        if point not in points:
            points.append(point)
    runs = []
    for point in points:
        for shape in shapes_at(study, point).family:
            # A seed is valid wherever another is, so each model is validated once.
            first = run_at(study, shape, study.seeds[0], point)
            for seed in study.seeds:
                alone = first.study.model_copy(update={"seeds": [seed]})
                runs.append(Run(first.point, alone, first.reference))
    return runs


def run_at(study: Study, shape: Shape, seed: int, point: Settings) -> Run:
    """The run, with the reference shape's if that decides its budget."""
    run = single_run(study, shape, seed, point)
    _check_size(run)
    if run.study.train.equal != "flops":
        return run
    reference = shapes_at(study, point).reference
    if shape == reference:
        return run
    return Run(run.point, run.study, single_run(study, reference, seed, point))


def check_count(study: Study) -> None:
    count = math.prod(map(len, [*study.grid.values(), study.family, study.seeds]))
    if count > MOST_RUNS:
        raise UserError(
            f"The shapes, seeds and swept values make {count:,} runs, and the limit is "
            f"{MOST_RUNS:,}. Take fewer, or make several studies."
        )


def _check_size(run: Run) -> None:
    run.study.train.at_length(run.study.data.positions)  # which refuses too many steps
    if (weights := own_weights(run.study)) > MOST_WEIGHTS * (1 + NEAR_ENOUGH):
        raise UserError(
            f"{run.shape} has {weights:.3g} weights in its blocks, and the limit is "
            f"{MOST_WEIGHTS:.0e}. Lower model.width or model.mlp_dim."
        )


def _in_use(settings: Settings) -> Settings:
    """The settings without the options of other attention types and blocks."""
    shaping = block_traits(settings["model.block"]).options
    own = only_options_of([settings["model.attention"]], settings)
    return {key: value for key, value in own.items() if shaping or "model.shaped." not in key}


def point_name(point: Settings) -> str:
    """The same for a point as it is typed and as it is validated, which makes 0.0 of 0."""
    values = to_jsonable_python(untuned(point))
    return ", ".join(f"{k}={float(v) if isinstance(v, int) else v}" for k, v in values.items())


def at_point(study: Study, point: Settings) -> Study:
    """The study without its sweep, and with this point's values."""
    tables = ("sweep.", "mesh.shapes.", "compare.control.")
    unswept = {k: v for k, v in settings_of(study).items() if not k.startswith(tables)}
    if point.get("hold", "total") not in OF_EQUAL_WEIGHTS:
        unswept["parameters"] = None
    if own := [["", *row[1:]] for row in study.fitted if row[0] == point_name(point)]:
        unswept["fitted"] = own + [row for row in study.fitted if row[1] not in ROWS]
    if "parameters" in point:
        unswept["sizes"] = None
    return validate(_in_use(unswept | point))


def shapes_at(study: Study, point: Settings) -> Study:
    """The study whose `family` and `reference` hold at a point: `depths` follow swept sizes."""
    return at_point(study, point) if study.chooses_shapes else study


def single_run(study: Study, shape: Shape, seed: int, point: Settings) -> Run:
    study_there = at_point(study, point)
    settings = settings_of(study_there)
    alone: Settings = {
        **dict.fromkeys((*OF_SHAPES, "parameters", "sizes")),
        "shapes": [str(shape)],
        "seeds": [seed],
        "compare.reference": None,
        "fitted": [],
    }
    alone |= {f"mesh.{axis}": size for axis, size in study.mesh.shapes.get(str(shape), {}).items()}
    validated_point = {key: settings[key] for key in point}  # 0 and 0.0 must name one run
    name = _name(shape, untuned(validated_point))
    fitted = {str(key): value for model, key, value in study.fitted if model == name}
    return Run(validated_point, validate(settings | alone | _held(study_there, shape) | fitted))


def _held(study: Study, shape: Shape) -> Settings:
    model, deepest = study.model, study.family[0]
    held: Settings = {"model.classifier_dim": model.classifier_dim or model.mlp_dim}
    if ratio := study.train.tokens_per_parameter:  # of the budget, so that all shapes get as many
        tokens = math.ceil(ratio * parameter_budget(study))
        held |= {"train.tokens": tokens, "train.tokens_per_parameter": None}
    if study.train.teacher_shape == shape:  # which learns from the labels
        held["train.teacher"] = None
    if model.pretrained_sizes:
        held |= _of_reshaping(study, shape, *model.pretrained_sizes)
    if study.hold == "heads+mlp":
        total = model.mlp_dim * deepest.layers
        if total % shape.layers:
            raise UserError(
                f'{shape} breaks hold = "heads+mlp": {deepest.layers} layers x model.mlp_dim = '
                f"{total} does not split over {shape.layers} layers. "
                f"Make model.mlp_dim a multiple of {shape.layers}."
            )
        held["model.mlp_dim"] = total // shape.layers
    if study.has_equal_weights and not study.is_unsized and (study.budget or shape != deepest):
        budget, usual = parameter_budget(study), study.proportions
        _check_embeddings_fit(study, shape, budget)
        width, mlp_dim = usual.width_for(shape, budget, study.width_multiple)
        nearest = usual.weights(shape, width, mlp_dim)
        if abs(nearest / budget - 1) > NEAR_ENOUGH:
            raise UserError(
                f"No width brings {shape} within {NEAR_ENOUGH:.0%} of parameters = {budget:,}: "
                f"the nearest, {width}, gives {nearest:,}. Raise the budget, or take fewer layers, "
                "a smaller model.head_dim or width_multiple, or a smaller ratio of model.mlp_dim "
                f"to model.width, which is {model.mlp_dim} / {model.width}."
            )
        held |= {"model.width": width, "model.mlp_dim": mlp_dim}
    return held


def _of_reshaping(study: Study, shape: Shape, layers: int, heads: int, mlp_dim: int) -> Settings:
    """For a shape that is made from a source of these sizes."""
    held: Settings = {"model.mlp_dim": max(mlp_dim * shape.heads // heads, 1)}
    is_the_teacher = study.train.heals and shape == (layers, heads)
    if is_the_teacher or (study.counts_steps and not study.train.steps):
        held |= {f"train.{name}": None for name in BUDGETS} | {"train.steps": 0}
        if study.train.learning_rate == "auto":  # there is nothing to search for
            held[TUNED] = TrainConfig().learning_rate
    return held


def _check_embeddings_fit(study: Study, shape: Shape, budget: int) -> None:
    usual, narrowest = study.proportions, study.model.head_dim
    if (outer := usual.outer_rows * narrowest) >= budget:
        least = usual.weights(shape, narrowest, math.ceil(usual.mlp_ratio * narrowest))
        raise UserError(
            f"The embeddings and the head would fill parameters = {budget:,} alone: they have "
            f"{outer:,} weights at a width of one head, {narrowest}. {least:,} would fit, and so "
            "may a smaller data.vocabulary."
        )


def own_weights(study: Study) -> int:
    """The deepest shape's weights, as `hold` counts them, at the settings' own width."""
    model = study.model
    return study.proportions.weights(study.family[0], model.width, model.mlp_dim)


def parameter_budget(study: Study) -> int:
    return study.budget or own_weights(study)


def model_key(run: Run) -> str:
    """The same for runs of any studies that differ only in their seed and learning rate."""
    return digest(run.shape, untuned(run.point), untuned(identity(run.study)))


def distinct_models(runs: list[Run]) -> list[Run]:
    """The first run of each model."""
    first: dict[str, Run] = {}
    for run in runs:
        first.setdefault(run.model_name, run)
    return list(first.values())


def models_of(study: Study) -> list[Run]:
    """The first run of each model."""
    return distinct_models(expand(study.model_copy(update={"seeds": study.seeds[:1]})))


def untuned(point: Settings) -> Settings:
    return {key: value for key, value in point.items() if key != TUNED}


def without_budget(run: Run) -> Run:
    """The run, named as one of all that differ only in how long they train."""
    return replace(run, point={key: v for key, v in run.point.items() if key not in SWEPT_BUDGETS})


def values_of(settings: Settings, key: str) -> list[Any]:
    """The values that a setting takes, swept or not."""
    return settings.get(f"sweep.{key}", [settings.get(key)])


def may_scale_other_attention(settings: Settings) -> bool:
    """Whether CompleteP meets any attention but softmax. A user's block may bring its own."""
    has_other = values_of(settings, "model.attention") != ["softmax"]
    has_own_block = any(is_own(str(name)) for name in values_of(settings, "model.block"))
    has_completep = "completep" in values_of(settings, "model.parameterisation")
    return has_completep and (has_other or has_own_block)


def identity(study: Study) -> Settings:
    """The settings that decide results, and so may not change within an output folder."""
    free: tuple[str, ...] = (*_OF_THE_STUDY, *_OF_THE_MACHINE)
    settings = settings_of(study)
    used = values_of(settings, "model.attention")
    if not may_scale_other_attention(settings):
        free += ("model.scale_every_attention",)  # which then does nothing
    implied: Settings = {"sweep": sorted(study.grid)}
    if "flops" in values_of(settings, "train.equal"):  # it sets every budget
        implied["compare.reference"] = str(study.reference)
    if study.train.teacher and "train.teacher" not in study.sweep:
        other = SOURCE if study.train.heals else "a finished run"
        implied["train.teacher"] = str(study.train.teacher_shape or other)
    return implied | {
        key: value
        for key, value in only_options_of(used, settings).items()
        if not key.startswith(free) and key not in study.sweep
    }
