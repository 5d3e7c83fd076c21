"""A model on a mesh: the shapes and places of its arrays, and its programs, compiled on demand."""

import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
from jax.stages import Compiled, Lowered, Wrapped

from wideattn.data.tokens.vocabulary import token_type
from wideattn.model.architecture import Architecture
from wideattn.model.execution import Execution
from wideattn.model.weights import Weights, blueprint_of
from wideattn.parallel import compiler
from wideattn.parallel.layout import MeshLayout


class Program:
    """A jitted function with the shapes of its arguments. Its first call compiles it."""

    def __init__(self, function: Wrapped, arguments: tuple, options: dict[str, Any]) -> None:
        self._function, self._arguments, self._options = function, arguments, options
        self._compiled: Compiled | None = None
        self.compile_seconds = 0.0

    def lower(self, platform: str | None = None) -> Lowered:
        """The program for its own devices, or for a platform that need not be here."""
        platforms = (platform,) if platform else None
        return self._function.trace(*self._arguments).lower(lowering_platforms=platforms)

    def compile(self) -> Compiled:
        if self._compiled is None:
            began = time.perf_counter()
            self._compiled = self.lower().compile(self._options)
            self.compile_seconds = time.perf_counter() - began
        return self._compiled

    def as_text(self) -> str:
        """The program as the compiler scheduled it."""
        return self.compile().as_text() or ""

    def __call__(self, *arguments: Any) -> Any:
        return self.compile()(*arguments)


class ShardedModel:
    def __init__(
        self,
        config: Architecture,
        execution: Execution,
        compiler_options: Mapping[str, Any] = {},
        weight_type: str | None = None,
    ) -> None:
        """Weights that will never be trained may have another `weight_type` than their own."""
        assert isinstance(execution.layout, MeshLayout)
        self.architecture, self.execution, self.layout = config, execution, execution.layout
        self.blueprint = blueprint_of(config, execution)
        self._compiler_options, self._weight_type = dict(compiler_options), weight_type

    def abstract(self, shape: tuple[int, ...], dtype: Any, *axes: str | None) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=self.layout.sharding(*axes))

    @cached_property
    def abstract_weights(self) -> Weights:
        return {
            name: self.abstract(x.shape, self._weight_type or x.dtype, *self.blueprint.axes(name))
            for name, x in self.blueprint.variables.items()
        }

    def abstract_tokens(self, batch: int, length: int) -> Any:
        shape = self.architecture.tokens_shape(batch, length)
        return self.abstract(shape, token_type(self.architecture.vocabulary), "batch")

    def program(
        self, function: Callable[..., Any], *arguments: Any, runs_often: bool = True, **jit: Any
    ) -> Program:
        """`function` for these abstract arguments. By default every device gets all its outputs."""
        options = compiler.options(self.layout.device.platform, self.architecture.width, runs_often)
        jit.setdefault("out_shardings", self.layout.sharding())
        return Program(jax.jit(function, **jit), arguments, options | self._compiler_options)


def shardings_of(abstract: Any) -> Any:
    return jax.tree.map(lambda x: x.sharding, abstract)
