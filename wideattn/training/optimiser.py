"""AdamW and its schedule: the wide-attention paper's, or scaled by CompleteP."""

from typing import Any

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from wideattn.config.schema import TrainConfig
from wideattn.model.weights import Blueprint


def schedule(train: TrainConfig, done: ArrayLike) -> Float[Array, ""]:
    """The rate of the step that follows `done` steps, as a share of the peak."""
    step, warmup = jnp.asarray(done) + 1, max(train.warmup, 1)
    if train.schedule == "rsqrt":
        after = jnp.sqrt(warmup / step)
    elif train.schedule == "cosine":  # reaches zero one step after the last
        after = optax.cosine_decay_schedule(1.0, max(train.steps + 1 - warmup, 1))(step - warmup)
    else:
        after = jnp.ones(())
    return jnp.where(step <= warmup, step / warmup, after)


def adamw(
    train: TrainConfig, peak: ArrayLike, blueprint: Blueprint
) -> optax.GradientTransformation:
    def scaled(rate: float, eps: float) -> optax.GradientTransformation:
        return optax.adamw(
            lambda done: rate * peak * schedule(train, done),
            b1=0.9,
            b2=0.98,
            eps=1e-9 * eps,
            weight_decay=train.weight_decay / rate,  # so that a step shrinks all weights alike
        )

    a = blueprint.architecture
    if not a.completep:
        return scaled(1, 1)
    # By each matrix's own fan-in, since heads and the MLP need not grow with the width here.
    multipliers = {
        name: (
            a.base_width / blueprint.fan_in.get(name, a.base_width),
            a.base_width / a.width * (a.residual[1] if name.startswith("blocks.") else 1),
        )
        for name in blueprint.trainable
    }
    each: Any = {name: scaled(*own) for name, own in multipliers.items()}
    return optax.partition(each, {name: name for name in each})
