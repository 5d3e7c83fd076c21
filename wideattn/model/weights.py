"""A model as a flat table of named arrays, the form that is optimised, sharded and saved."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

import jax
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array

from wideattn.model import attention, blocks
from wideattn.model.architecture import Architecture
from wideattn.model.execution import PLAIN, Axes, Execution
from wideattn.model.transformer import Transformer

Weights = dict[str, Array]


def _variables(model: Transformer) -> dict[str, nnx.Variable]:
    """A name is the path within the backbone or the head, such as "blocks.mlp_in.kernel"."""
    flat = nnx.to_flat_state(nnx.state(model))
    return {".".join(map(str, path[1:])): variable for path, variable in flat}


def weights_of(model: Transformer) -> Weights:
    return {name: variable[...] for name, variable in _variables(model).items()}


def is_stacked(name: str) -> bool:
    """Whether its first axis is the layer."""
    return name.startswith("blocks.")


class Blueprint:
    """A model's structure, known without allocating it."""

    def __init__(self, config: Architecture, execution: Execution = PLAIN) -> None:
        self.architecture, self.execution = config, execution
        self.abstract = abstract = nnx.eval_shape(
            lambda: Transformer(config, nnx.Rngs(0), execution)
        )
        self._graph, state = nnx.split(abstract)
        self._structure = jax.tree.structure(state)
        self.variables = _variables(abstract)
        paths = (path for path, _ in nnx.to_flat_state(state))
        self.of_head = [".".join(map(str, path[1:])) for path in paths if path[0] == "head"]
        self.trainable = [name for name, v in self.variables.items() if isinstance(v, nnx.Param)]

    def axes(self, name: str) -> Axes:
        own = self.variables[name].get_metadata().get("axes", ())
        return ("layers", *own) if is_stacked(name) else own

    def initial(self, seed: ArrayLike) -> Weights:
        return weights_of(Transformer(self.architecture, nnx.Rngs(jax.random.key(seed))))

    def model(self, weights: Weights) -> Transformer:
        leaves = [weights[name] for name in self.variables]
        return nnx.merge(self._graph, jax.tree.unflatten(self._structure, leaves))


T = TypeVar("T")


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """Caches by the classes too: reloading one's own block leaves its name the same."""
    cached = lru_cache(lambda types, *arguments, **named: function(*arguments, **named))

    @wraps(function)
    def lookup(config: Architecture, *arguments: Any, **named: Any) -> T:
        types = blocks.type_of(config.block), attention.type_of(config.attention)
        return cached(types, config, *arguments, **named)

    return lookup


@remembered
def blueprint_of(config: Architecture, execution: Execution = PLAIN) -> Blueprint:
    return Blueprint(config, execution)
