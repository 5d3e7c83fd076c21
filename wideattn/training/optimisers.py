"""The learning rate's schedule, and the table of optimisers."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from optax.contrib import MuonDimensionNumbers

from wideattn.config.train import OPTIMISERS, TrainConfig
from wideattn.model.weights import Blueprint, is_stacked
from wideattn.system import plugins
from wideattn.system.errors import UserError

_ADAMW_RMS = 0.2  # of AdamW's usual update, as a share of its rate (arXiv 2502.16982)


def schedule(train: TrainConfig, done: ArrayLike) -> Float[Array, ""]:
    """The rate of the step that follows `done` steps, as a share of the peak."""
    step, warmup = jnp.asarray(done) + 1, max(train.warmup, 1)
    if train.schedule == "rsqrt":
        after = jnp.sqrt(warmup / step)
    elif train.schedule == "cosine":  # reaches zero one step after the last
        after = optax.cosine_decay_schedule(1.0, max(train.steps + 1 - warmup, 1))(step - warmup)
    elif train.schedule == "wsd":  # likewise
        after = jnp.minimum((train.steps + 1 - step) / (train.decay_steps + 1), 1)
    else:
        after = jnp.ones(())
    return jnp.where(step <= warmup, step / warmup, after)


def optimiser_for(
    train: TrainConfig, blueprint: Blueprint, peak_rate: ArrayLike, step: ArrayLike
) -> optax.GradientTransformation:
    """The optimiser of the step after `step` steps. Its state is alike for every rate and step."""
    factory = factory_of(train.optimiser)
    if train.optimiser in OPTIMISERS:
        optimiser = factory(lambda done: peak_rate * schedule(train, done), train, blueprint)
    else:
        optimiser = factory(peak_rate * schedule(train, step))
    if train.embedding_rate != 1 or train.head_rate != 1:
        optimiser = optax.chain(optimiser, _own_rates(train, blueprint))
    if train.clip:
        return optax.chain(optax.clip_by_global_norm(train.clip), optimiser)
    return optimiser


def _rate_factor(train: TrainConfig, blueprint: Blueprint, name: str) -> float:
    if name == "embedding.tokens":
        return train.embedding_rate
    return train.head_rate if name in blueprint.of_head else 1


def _own_rates(train: TrainConfig, blueprint: Blueprint) -> optax.GradientTransformation:
    return optax.stateless(
        lambda updates, _: {n: x * _rate_factor(train, blueprint, n) for n, x in updates.items()}
    )


def factory_of(name: str) -> Callable[..., optax.GradientTransformation]:
    if name in OPTIMISERS:
        return globals()[name]  # the function of that name in this file
    found = plugins.load("train.optimiser", name)

    def initial_state(rate: Array) -> optax.OptState:
        try:
            trial = found(rate)
        except TypeError as error:
            raise UserError(f"{name} must be a function of the learning rate: {error}.") from error
        if not isinstance(trial, optax.GradientTransformation):
            raise UserError(f"{name} must return an optax.GradientTransformation.")
        with suppress(KeyError, ValueError):  # it may expect the model's own weights
            return trial.init({})
        return ()

    state = jax.eval_shape(initial_state, jax.ShapeDtypeStruct((), jnp.float32))
    if optax.tree.get_all_with_path(state, "learning_rate"):
        raise UserError(
            f"{name} keeps the learning rate in its state, where the schedule cannot reach it. "
            "Pass the rate to the optimiser itself, without optax.inject_hyperparams."
        )
    return found


def _betas(train: TrainConfig, beta1: float, beta2: float) -> tuple[float, float]:
    """The study's, where it sets them."""
    return (
        beta1 if train.beta1 is None else train.beta1,
        beta2 if train.beta2 is None else train.beta2,
    )


def adamw(
    rate: optax.Schedule, train: TrainConfig, blueprint: Blueprint
) -> optax.GradientTransformation:
    if not blueprint.architecture.completep:
        return _adamw(rate, train, 1, 1)
    return _for_each(blueprint, lambda name: _completep_adamw(rate, train, blueprint, name))


def _adamw(
    rate: optax.Schedule, train: TrainConfig, rate_scale: float, eps_scale: float
) -> optax.GradientTransformation:
    return optax.adamw(
        lambda done: rate_scale * rate(done),
        *_betas(train, 0.9, 0.98),
        eps=1e-9 * eps_scale,
        weight_decay=train.weight_decay / rate_scale,  # so that all weights shrink alike
    )


def _completep_adamw(
    rate: optax.Schedule, train: TrainConfig, blueprint: Blueprint, name: str
) -> optax.GradientTransformation:
    config = blueprint.architecture
    # By each matrix's own fan-in, since heads and the MLP need not grow with the width here.
    fan_in = blueprint.variables[name].get_metadata().get("fan_in", config.base_width)
    depth_scale = config.branch_scale if is_stacked(name) else 1
    eps_scale = config.base_width / config.width * depth_scale
    decay = train.weight_decay / _rate_factor(train, blueprint, name)  # which scales decay too
    alike = train.model_copy(update={"weight_decay": decay})
    return _adamw(rate, alike, config.base_width / fan_in, eps_scale)


def _for_each(
    blueprint: Blueprint, of_weight: Callable[[str], optax.GradientTransformation]
) -> optax.GradientTransformation:
    each: Any = {name: of_weight(name) for name in blueprint.trainable}
    return optax.partition(each, {name: name for name in each})


def lion(
    rate: optax.Schedule, train: TrainConfig, blueprint: Blueprint
) -> optax.GradientTransformation:
    return optax.lion(rate, *_betas(train, 0.9, 0.99), weight_decay=train.weight_decay)


def muon(
    rate: optax.Schedule, train: TrainConfig, blueprint: Blueprint
) -> optax.GradientTransformation:
    """Each layer's matrices are orthogonalised on their own. All other weights take AdamW."""
    if blueprint.architecture.completep:
        return _for_each(blueprint, lambda name: _completep_muon(rate, train, blueprint, name))
    adam_b1, adam_b2 = _betas(train, 0.9, 0.98)
    return optax.contrib.muon(
        rate,
        beta=_betas(train, 0.95, 0)[0],
        weight_decay=train.weight_decay,
        adam_b1=adam_b1,
        adam_b2=adam_b2,
        adam_weight_decay=train.weight_decay,
        muon_weight_dimension_numbers=lambda weights: {
            name: _matrix_axes(blueprint, name) for name in weights
        },
        consistent_rms=_ADAMW_RMS,  # so that one rate suits both
    )


def _completep_muon(
    rate: optax.Schedule, train: TrainConfig, blueprint: Blueprint, name: str
) -> optax.GradientTransformation:
    """An update's spectral norm follows its matrix's proportions, and not its size.

    So it changes the features alike at any width (arXiv 2310.17813), and CompleteP's weight on a
    branch does the same for the depth. At `base_width`, it is as large as without CompleteP.
    """
    if not (axes := _matrix_axes(blueprint, name)):
        return _completep_adamw(rate, train, blueprint, name)
    shape, config = blueprint.variables[name].shape, blueprint.architecture
    groups: Any = axes
    inputs, outputs = (math.prod(shape[axis] for axis in own) for own in groups)
    size = _ADAMW_RMS * math.sqrt(config.base_width * max(outputs / inputs, 1))
    rows = inputs if 1 in groups.reduction_axis else outputs

    def orthogonalised(momentum: Array) -> Array:
        # Each device takes whole layers, or every product would be summed over the mesh.
        by_layer = momentum.astype(config.dtype).reshape(shape[0], rows, -1)
        by_layer = blueprint.execution.layout.constrain(by_layer, "batch")
        return size * _newton_schulz(by_layer).reshape(shape).astype(momentum.dtype)

    return optax.chain(
        optax.trace(_betas(train, 0.95, 0)[0], nesterov=True),
        optax.stateless(lambda updates, _: jax.tree.map(orthogonalised, updates)),
        optax.add_decayed_weights(train.weight_decay),
        optax.scale_by_learning_rate(rate),
    )


def _newton_schulz(x: Float[Array, "layers rows columns"]) -> Float[Array, "layers rows columns"]:
    """Each matrix with its singular values near 1. Optax's cannot be placed on a mesh."""
    if x.shape[1] > x.shape[2]:
        return _newton_schulz(x.mT).mT
    norm = jnp.linalg.norm(x.astype(jnp.float32), axis=(1, 2), keepdims=True)
    x, (a, b, c) = (x / (norm + 1e-8)).astype(x.dtype), (3.4445, -4.775, 2.0315)
    for _ in range(5):
        gram = x @ x.mT
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return x


def _matrix_axes(blueprint: Blueprint, name: str) -> MuonDimensionNumbers | None:
    variable = blueprint.variables[name]
    rank = len(variable.shape) - 1
    # A weight of Flax's own layers does not say, and is [inputs, outputs].
    inputs = variable.get_metadata().get("input_axes", (0,) if rank == 2 else None)
    if not is_stacked(name) or inputs is None:
        return None
    outputs = [axis for axis in range(rank) if axis not in inputs]
    return MuonDimensionNumbers(
        tuple(axis + 1 for axis in inputs), tuple(axis + 1 for axis in outputs)
    )
