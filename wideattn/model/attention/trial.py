"""Trying a user's attention on a few positions, to see that it honours the model's settings.

Its class cannot say: it may inherit `can_be_causal` beside a new `attend`, or project for itself.
"""

import jax
import jax.numpy as jnp
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.attention import type_of
from wideattn.model.attention.base import Stream
from wideattn.model.execution import Context

_SIZE = 16  # the width, and the most positions
_ROUNDING = 1e-2  # of an accelerator's products


def fault_of(config: Architecture) -> str | None:
    """What the type does wrong, and how to mend it."""
    kind = type_of(config.attention)
    if config.causal:
        plain, changed = _output(config), _output(config, last_times=-3)
        if not jnp.allclose(plain[:, :-1], changed[:, :-1], atol=_ROUNDING, equal_nan=True):
            return (
                "lets a position see later ones, though model.causal is true. Mask them in "
                "`attend` when self.architecture.causal is true."
            )
    if config.positions == "rotary" and kind.__call__ is not kind.built_in().__call__:
        plain, unturned = _output(config), _output(config.model_copy(update={"positions": "none"}))
        if plain.any() and jnp.array_equal(plain, unturned):
            return (
                "ignores rotary positions, so the model would have none. In its `__call__`, take "
                "queries and keys from self.queries_of(z) and self.keys_of(z)."
            )
    return None


def _output(config: Architecture, last_times: float = 1) -> Stream:
    small = config.model_copy(update={"width": _SIZE, "dtype": "float32"})
    n = min(config.longest, _SIZE)

    @jax.jit
    def output() -> Stream:
        z = jax.random.normal(jax.random.key(0), (1, n, _SIZE)).at[:, -1].multiply(last_times)
        return type_of(small.attention)(small, nnx.Rngs(0))(z, Context(jnp.ones((1, n), bool)))

    return output()
