"""GPipe (Huang et al., arXiv 1811.06965) as one program that every stage runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from wideattn.model.execution import Carry, Layout


def idle_share(stages: int, microbatches: int) -> float:
    """Stages wait while the pipeline fills and drains."""
    return (stages - 1) / (microbatches + stages - 1)


def in_parts(batch: Any, parts: int) -> Any:
    """[batch, ...] to [parts, batch / parts, ...]. Strided, so every device has rows of each."""
    return jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)


def gpipe(
    stage: Callable[[Any, Carry], Carry],
    layers: Any,
    batch: Carry,
    layout: Layout,
    stages: int,
    microbatches: int,
) -> Carry:
    """At each tick, every stage applies its layers to a micro-batch and hands it on."""

    def by_stage(x: jax.Array) -> jax.Array:
        return x.reshape(stages, -1, *x.shape[1:])

    def hand_on(held: jax.Array, entering: jax.Array) -> jax.Array:
        is_first = (jnp.arange(stages) == 0).reshape(-1, *[1] * entering.ndim)
        return layout.constrain(
            jnp.where(is_first, entering, jnp.roll(held, 1, 0)), "layers", "batch"
        )

    def tick(held: Carry, index: jax.Array) -> tuple[Carry, Carry]:
        # Idle stages work on copies of real rows, which keeps their unused gradients finite.
        entering = jax.tree.map(lambda x: x[jnp.minimum(index, microbatches - 1)], parts)
        held = jax.vmap(stage, spmd_axis_name="pipeline")(
            own, jax.tree.map(hand_on, held, entering)
        )
        return held, jax.tree.map(lambda x: x[-1], held)

    own, parts = jax.tree.map(by_stage, layers), in_parts(batch, microbatches)
    start = jax.tree.map(lambda x: jnp.broadcast_to(x[0], (stages, *x.shape[1:])), parts)
    _, left = jax.lax.scan(tick, start, jnp.arange(microbatches + stages - 1))
    return jax.tree.map(lambda x: x[stages - 1 :].swapaxes(0, 1).reshape(-1, *x.shape[2:]), left)
