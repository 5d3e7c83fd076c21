"""Attention types: a file each, behind the interface of `Attention`."""

import pkgutil

from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Attention
from wideattn.model.attention.softmax import Softmax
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
        if kind.built_in() is built_in and kind.computes_as_built_in():
            return settings.TYPES[name]
    return settings.OF_OWN_TYPE


def check_can_build(config: Architecture) -> None:
    """Refuses a user's own attention that does not say that it can be causal, if it must be."""
    asked, name = type_of(config.attention), config.attention
    if config.causal and not asked.can_be_causal:
        raise ValueError(f"{name} cannot be causal: it does not set can_be_causal.")
