"""A cache for functions of an architecture that must trace its model."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

from wideattn.model import attention, blocks
from wideattn.model.architecture import Architecture

T = TypeVar("T")


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """Caches by the classes too: reloading one's own block leaves its name the same."""
    cached = lru_cache(lambda types, *arguments, **named: function(*arguments, **named))

    @wraps(function)
    def lookup(config: Architecture, *arguments: Any, **named: Any) -> T:
        types = blocks.type_of(config.block), attention.type_of(config.attention)
        return cached(types, config, *arguments, **named)

    return lookup
