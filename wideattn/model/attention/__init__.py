"""Attention types: a file each, behind the interface of `Attention`."""

import pkgutil

import jax
import jax.numpy as jnp
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Attention
from wideattn.model.attention.softmax import Softmax
from wideattn.model.context import Context
from wideattn.model.settings import attention as settings

__all__ = ["Attention", "Softmax"]

TYPES: dict[str, type[Attention]] = {
    name: pkgutil.resolve_name(f"{__name__}.{row.home}") for name, row in settings.TYPES.items()
}


def type_of(name: str) -> type[Attention]:
    """One of the table, or a user's own as "module:Class"."""
    if name in TYPES:
        return TYPES[name]
    found = pkgutil.resolve_name(name)
    if not (isinstance(found, type) and issubclass(found, Attention)):
        raise ValueError(f"{name} must be a subclass of wideattn.model.attention.Attention.")
    if found.attend is Attention.attend and found.__call__ is Attention.__call__:
        raise ValueError(f"{name} must define attend(self, q, k, v, context).")
    return found


def traits_of(config: Architecture) -> settings.Traits:
    """The traits of the model's type. A subclass has its parent's, if it computes the same."""
    kind = type_of(config.attention)
    for name, built_in in TYPES.items():
        if kind.built_in() is built_in and kind.is_unchanged():
            return settings.TYPES[name]
    return settings.OF_OWN_TYPE


def check_can_build(config: Architecture) -> None:
    """Refuses a user's own attention that would ignore one of the settings."""
    asked, name = type_of(config.attention), config.attention
    if config.causal and not asked.can_be_causal:
        raise ValueError(f"{name} cannot be causal: it does not set can_be_causal.")
    is_all_its_own = asked.built_in() is Attention and asked.attend is Attention.attend
    if is_all_its_own and (config.positions == "rotary" or config.queries_per_key > 1):
        raise ValueError(
            f"{name} must define attend(self, q, k, v, context), through which rotary positions "
            "and grouped queries reach it."
        )


def sees_the_future(config: Architecture) -> bool:
    """Tries a few positions, since `can_be_causal` may be inherited beside a new `attend`."""
    small, n = config.model_copy(update={"width": 16, "dtype": "float32"}), min(config.longest, 16)

    @jax.jit
    def with_and_without_a_change() -> tuple[jax.Array, jax.Array]:
        layer = type_of(small.attention)(small, nnx.Rngs(0))
        z, context = (
            jax.random.normal(jax.random.key(0), (1, n, 16)),
            Context(jnp.ones((1, n), bool)),
        )
        return layer(z, context)[:, :-1], layer(z.at[:, -1].multiply(-3), context)[:, :-1]

    # The tolerance allows for an accelerator's rounding in products.
    before, after = with_and_without_a_change()
    return not jnp.allclose(before, after, atol=1e-2, equal_nan=True)
