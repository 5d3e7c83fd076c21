"""The compiled programs of one model on one mesh.

The seed and the peak rate are arguments, so runs that differ only in those compile once.
"""

import time
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.stages import Compiled, Wrapped
from jaxtyping import Array, Float, Int

from wideattn.config.schema import TrainConfig
from wideattn.data.batches import Batch
from wideattn.model.architecture import Architecture
from wideattn.model.dropout import Noise
from wideattn.model.tables import Tables
from wideattn.model.weights import Blueprint, Weights
from wideattn.parallel.layout import MeshLayout
from wideattn.parallel.pipeline import in_parts
from wideattn.training.optimiser import adamw, schedule


class State(NamedTuple):
    step: Int[Array, ""]
    weights: Weights
    optimiser: optax.OptState


class Frozen(NamedTuple):
    """Weights that will not change, and what can be computed from them once."""

    weights: Weights
    tables: Tables | None


class Programs:
    def __init__(self, a: Architecture, train: TrainConfig, layout: MeshLayout) -> None:
        self.architecture, self.train, self.layout = a, train, layout
        self.blueprint = Blueprint(a)
        self.compile_seconds: dict[Compiled, float] = {}
        self._inference: dict[int, Compiled] = {}

    def _initial(self, seed: Int[Array, ""]) -> State:
        weights = self.blueprint.initial(seed)
        optimiser = adamw(self.train, 0.0).init(self._trainable(weights))
        return State(jnp.zeros((), jnp.int32), weights, optimiser)

    def _trainable(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self.blueprint.trainable}

    def _step(
        self, state: State, batch: Batch, seed: Int[Array, ""], peak: Float[Array, ""]
    ) -> tuple[State, dict[str, Array]]:
        size, parts = self.train.batch, self.train.accumulate
        trainable = self._trainable(state.weights)

        def loss_of(trainable: Weights, batch: Batch, noise: Noise) -> Float[Array, ""]:
            model = self.blueprint.model(state.weights | trainable)
            logits = model(batch.tokens, noise, self.layout)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
            return (losses * batch.weights).sum() / size

        def add_part(total: Any, part: tuple[Batch, Noise]) -> tuple[Any, None]:
            return optax.tree.add(total, jax.value_and_grad(loss_of)(trainable, *part)), None

        whole = (batch, Noise.for_step(seed, state.step, size))
        if parts == 1:
            loss, gradients = jax.value_and_grad(loss_of)(trainable, *whole)
        else:
            zero = (jnp.zeros(()), optax.tree.zeros_like(trainable))
            (loss, gradients), _ = jax.lax.scan(add_part, zero, in_parts(whole, parts))

        updates, optimiser = adamw(self.train, peak).update(gradients, state.optimiser, trainable)
        weights = state.weights | optax.apply_updates(trainable, updates)
        metrics = {"loss": loss, "learning_rate": peak * schedule(self.train, state.step)}
        return State(state.step + 1, weights, optimiser), metrics

    def _tables(self, weights: Weights) -> Tables | None:
        return self.blueprint.model(weights).tables_to_keep()

    def _logits(self, model: Frozen, tokens: Int[Array, "batch *pair length"]) -> Array:
        return self.blueprint.model(model.weights)(tokens, layout=self.layout, kept=model.tables)

    @cached_property
    def abstract_state(self) -> State:
        """Shapes and shardings. The optimiser's arrays lie as the weights that they belong to."""

        def placed(path: Any, x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            axes = self.blueprint.axes.get(getattr(path[-1], "key", ""), ())
            return self._abstract(x.shape, x.dtype, *axes)

        return jax.tree.map_with_path(placed, jax.eval_shape(self._initial, 0))

    def _abstract(self, shape: tuple[int, ...], dtype: Any, *axes: str | None) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=self.layout.sharding(*axes))

    def _abstract_tokens(self, batch: int) -> Any:
        return self._abstract(self.tokens_shape(batch), np.uint16, "batch")

    def tokens_shape(self, batch: int) -> tuple[int, ...]:
        a = self.architecture
        return (batch, 2, a.length) if a.inputs == 2 else (batch, a.length)

    def scalars(self, seed: int, peak: float) -> tuple[Array, Array]:
        """The last arguments of `step`."""
        return jax.device_put((np.int32(seed), np.float32(peak)), self.layout.sharding())

    def _compile(self, program: Wrapped, *arguments: Any) -> Compiled:
        began = time.perf_counter()
        compiled = program.lower(*arguments).compile()
        self.compile_seconds[compiled] = time.perf_counter() - began
        return compiled

    @cached_property
    def _shardings(self) -> State:
        return jax.tree.map(lambda x: x.sharding, self.abstract_state)

    @cached_property
    def initial(self) -> Compiled:
        """(seed) -> state, created already sharded."""
        # It runs once, so optimising it would cost more time than it saves.
        quick = (
            {"xla_backend_optimization_level": 0} if self.layout.device.platform == "cpu" else {}
        )
        program = jax.jit(self._initial, out_shardings=self._shardings, compiler_options=quick)
        return self._compile(program, self._abstract((), np.int32))

    @cached_property
    def step(self) -> Compiled:
        """(state, batch, seed, peak rate) -> (state, metrics). The state given is used up."""
        size = self.train.batch
        labels, weights = (self._abstract((size,), t, "batch") for t in (np.int32, np.float32))
        batch = Batch(self._abstract_tokens(size), labels, weights)
        scalars = self._abstract((), np.int32), self._abstract((), np.float32)
        outputs = (self._shardings, self.layout.sharding())
        program = jax.jit(self._step, out_shardings=outputs, donate_argnums=0)
        return self._compile(program, self.abstract_state, batch, *scalars)

    @cached_property
    def abstract_frozen(self) -> Frozen:
        weights = self.abstract_state.weights
        tables = jax.eval_shape(self._tables, weights)
        return Frozen(weights, jax.tree.map(lambda x: self._abstract(x.shape, x.dtype), tables))

    @cached_property
    def _build_tables(self) -> Compiled:
        program = jax.jit(self._tables, out_shardings=self.layout.sharding())
        return self._compile(program, self.abstract_state.weights)

    def freeze(self, weights: Weights) -> Frozen:
        return Frozen(weights, self.abstract_frozen.tables and self._build_tables(weights))

    def inference(self, batch: int) -> Compiled:
        """(frozen weights, tokens) -> logits."""
        if batch not in self._inference:
            program = jax.jit(self._logits, out_shardings=self.layout.sharding())
            inputs = self.abstract_frozen, self._abstract_tokens(batch)
            self._inference[batch] = self._compile(program, *inputs)
        return self._inference[batch]
