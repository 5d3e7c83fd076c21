"""AdamW and its schedule, as in the wide-attention paper."""

import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from wideattn.config.schema import TrainConfig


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


def adamw(train: TrainConfig, peak: ArrayLike) -> optax.GradientTransformation:
    return optax.adamw(
        lambda done: peak * schedule(train, done),
        b1=0.9,
        b2=0.98,
        eps=1e-9,
        weight_decay=train.weight_decay,
    )
