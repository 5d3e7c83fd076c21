"""Sizes that a study file leaves to the data or to the model itself, found when it is loaded."""

import math

import numpy as np

from wideattn.config.data import DataConfig
from wideattn.config.keys import settings_of, validate
from wideattn.config.schema import ROWS, Study
from wideattn.config.sweep import NEAR_ENOUGH, Run, at_point, models_of, point_name, single_run
from wideattn.data import dataset
from wideattn.data.preparation import Rows
from wideattn.data.readers import archives
from wideattn.data.tasks import task_of
from wideattn.model.settings.section import is_own
from wideattn.store import storage
from wideattn.system import plugins
from wideattn.system.console import each_warning_once, say
from wideattn.system.errors import UserError

_HELD_SHARE = 0.99
_OF_TOTAL = 0.0099  # so that two shapes are within 2% of each other
_ROUNDS = 4  # of correcting a width by the count that it gave


def with_fitted_sizes(study: Study) -> Study:
    """The study with these sizes filled in, as far as the data and the block are here."""
    if study.fitted:
        return study
    with each_warning_once():
        study = _with_rows(_with_lengths(study))
    rows = [row for run in models_of(study) for row in _widths(study, run)]
    return study.model_copy(update={"fitted": [*study.fitted, *rows]})


def _with_rows(study: Study) -> Study:
    """Under hold = "total", with the count of weights that are in no block's matrices."""
    first = {point_name(run.point): run for run in reversed(models_of(study))}
    counted = [run for run in reversed(first.values()) if run.study.hold == "total"]
    if not counted or not all(map(_can_be_built, counted)):
        return study
    from wideattn.model import counts  # JAX is slow to import
    from wideattn.training.spec import assumed_architecture

    by_point = {}
    for run in counted:
        config = assumed_architecture(run)
        a_layer = counts.block_parameters(config)
        outer = counts.parameters(config) - config.layers * a_layer
        others = a_layer - counts.block_weights(config) / config.layers
        by_point[point_name(run.point)] = [round(size / config.width) for size in (outer, others)]
    usual = next(iter(by_point.values()))
    distinct = {"": usual} | {name: rows for name, rows in by_point.items() if rows != usual}
    fitted = [[name, *row] for name, own in distinct.items() for row in zip(ROWS, own, strict=True)]
    return validate(settings_of(study) | {"fitted": [*study.fitted, *fitted]})


def _can_be_built(run: Run) -> bool:
    return all(plugins.sources(name) is not None for name in run.own_code.values())


def _with_lengths(study: Study) -> Study:
    configs = {run.model_name: run.study.data for run in models_of(study)}
    fitting = {name: config for name, config in configs.items() if _can_fit_length(config)}
    if not fitting:
        return study
    lengths, means = {}, []
    for name, config in fitting.items():
        train = dataset.training_rows(config)
        lengths[name] = min(_length_for(train), config.length)
        means.append(np.minimum(train["length"], lengths[name]).mean())
    if any(lengths[name] < config.length for name, config in fitting.items()):
        fitted = " or ".join(map(str, sorted(set(lengths.values()))))
        say(f"data.fit_length lowers data.length to {fitted}, which holds nearly all the texts")
    typical = study.profile.typical_length or max(math.ceil(max(means)), 1)
    changes: dict = {"profile": study.profile.model_copy(update={"typical_length": typical})}
    is_one = len(fitting) == len(configs) and len(set(lengths.values())) == 1
    if is_one and "data.length" not in study.sweep:
        changes["data"] = study.data.model_copy(update={"length": max(lengths.values())})
    else:
        changes["fitted"] = [[name, "data.length", length] for name, length in lengths.items()]
    return study.model_copy(update=changes)


def _length_for(train: Rows) -> int:
    """What holds nearly all inputs, and nearly all of a class that this would mostly cut."""
    lengths, labels = train["length"], train["label"]
    needed = np.quantile(lengths, _HELD_SHARE)
    by_class = [lengths[labels == label] for label in np.unique(labels)]
    long = [np.quantile(own, _HELD_SHARE) for own in by_class if np.median(own) > needed]
    return 8 * math.ceil((max([needed, *long]) + 1) / 8) - 1  # CLS fills it up


def _can_fit_length(config: DataConfig) -> bool:
    if not (config.fit_length and config.path and "fit_length" in task_of(config.task).options):
        return False
    if not storage.is_local(config.path):  # loading a study must not reach for a bucket
        return False
    return config.path.startswith(archives.TFDS) or storage.path_of(config.path).exists()


def _widths(study: Study, run: Run) -> list[list[str | int]]:
    """The rows of `Study.fitted` that give a model its weights, where the formula does not."""
    shape, model, is_total = run.shape, run.study.model, run.study.hold == "total"
    needs_counting = is_total or (run.study.hold == "params" and is_own(model.block))
    if not needs_counting or not _can_be_built(run):
        return []
    from wideattn.model import counts
    from wideattn.training.spec import assumed_architecture

    def weights_of(one: Run) -> int:
        return (counts.parameters if is_total else counts.block_weights)(assumed_architecture(one))

    there = at_point(study, run.point)
    budget = there.parameters or weights_of(single_run(study, there.family[0], run.seed, run.point))
    if is_total and abs(weights_of(run) / budget - 1) < _OF_TOTAL:
        return []
    usual, counted = there.proportions, {}
    width, mlp_dim = model.width, model.mlp_dim
    for _ in range(_ROUNDS):
        weights = weights_of(run.changed(model={"width": width, "mlp_dim": mlp_dim}))
        counted[width, mlp_dim] = weights
        # The formula is for the usual model, so it is asked for as much less as this one has more.
        asked = budget * usual.weights(shape, width, mlp_dim) // weights
        width, mlp_dim = usual.width_for(shape, asked, there.width_multiple)
        if (width, mlp_dim) in counted:
            break
    (width, mlp_dim), weights = min(counted.items(), key=lambda item: abs(item[1] - budget))
    if is_total and abs(weights / budget - 1) >= _OF_TOTAL:  # the MLP takes up the rest
        slope = weights_of(run.changed(model={"width": width, "mlp_dim": mlp_dim + 1})) - weights
        mlp_dim = max(mlp_dim + round((budget - weights) / max(slope, 1)), 1)
        weights = weights_of(run.changed(model={"width": width, "mlp_dim": mlp_dim}))
    if abs(weights / budget - 1) > (near := _OF_TOTAL if is_total else NEAR_ENOUGH):
        raise UserError(
            f"No width brings {shape} of {model.block} within {near:.0%} of {budget:,} "
            f"weights: the nearest, {width}, gives {weights:,}. Raise the budget."
        )
    sizes = {"model.width": width, "model.mlp_dim": mlp_dim}
    return [[run.model_name, key, size] for key, size in sizes.items()]
