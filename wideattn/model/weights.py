"""A model as a flat table of named arrays, the form that is optimised, sharded and saved."""

import jax
from flax import nnx
from jax.typing import ArrayLike
from jaxtyping import Array

from wideattn.model.architecture import Architecture
from wideattn.model.context import Axes
from wideattn.model.transformer import Transformer

Weights = dict[str, Array]


def _variables(model: Transformer) -> dict[str, nnx.Variable]:
    flat = nnx.to_flat_state(nnx.state(model))
    return {".".join(map(str, path)): variable for path, variable in flat}


def weights_of(model: Transformer) -> Weights:
    return {name: variable[...] for name, variable in _variables(model).items()}


class Blueprint:
    """A model's structure, known without allocating it."""

    def __init__(self, a: Architecture) -> None:
        self.architecture = a
        abstract = nnx.eval_shape(lambda: Transformer(a, nnx.Rngs(0)))
        self._graph, state = nnx.split(abstract)
        self._structure = jax.tree.structure(state)
        variables = _variables(abstract)
        self.axes: dict[str, Axes] = {
            name: ("layers",) * name.startswith("blocks.") + variable.get_metadata().get("axes", ())
            for name, variable in variables.items()
        }
        self.trainable = [name for name, v in variables.items() if isinstance(v, nnx.Param)]
        self.fan_in: dict[str, int] = {
            name: fan_in
            for name, v in variables.items()
            if (fan_in := v.get_metadata().get("fan_in"))
        }

    def initial(self, seed: ArrayLike) -> Weights:
        return weights_of(Transformer(self.architecture, nnx.Rngs(jax.random.key(seed))))

    def model(self, weights: Weights) -> Transformer:
        leaves = [weights[name] for name in self.axes]
        return nnx.merge(self._graph, jax.tree.unflatten(self._structure, leaves))
