"""The compiled programs of one model on one mesh.

The seed and the peak rate are arguments, so runs that differ only in those compile once.
"""

import time
from collections.abc import Callable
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
from wideattn.model import collapse, counts
from wideattn.model.architecture import Architecture
from wideattn.model.dropout import Noise
from wideattn.model.tables import Tables
from wideattn.model.weights import Blueprint, Weights
from wideattn.parallel.layout import MeshLayout
from wideattn.parallel.pipeline import in_parts
from wideattn.training.optimiser import adamw, schedule

Metrics = dict[str, Array]
# About a tenth of a second on an accelerator, so that a stop is still answered at once.
_FLOPS_A_CALL, _MOST_STEPS_A_CALL = 1e13, 32
LIKENESS_EXAMPLES = 4
# It computes every row, which a run with the fast readout never does, so its length is bounded.
_LIKENESS_LENGTH = 1024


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
        self._by_size: dict[tuple[Any, ...], Compiled] = {}

    def _initial(self, seed: Int[Array, ""]) -> State:
        weights = self.blueprint.initial(seed)
        optimiser = adamw(self.train, 0.0, self.blueprint).init(self._trainable(weights))
        return State(jnp.zeros((), jnp.int32), weights, optimiser)

    def _trainable(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self.blueprint.trainable}

    def _step(
        self, state: State, batch: Batch, seed: Int[Array, ""], peak: Float[Array, ""]
    ) -> tuple[State, Metrics]:
        size, parts = self.train.batch, self.train.accumulate
        trainable = self._trainable(state.weights)

        def loss_of(trainable: Weights, batch: Batch, noise: Noise) -> Float[Array, ""]:
            model = self.blueprint.model(state.weights | trainable)
            logits = model(batch.tokens, noise, self.layout)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
            return (losses.reshape(len(losses), -1).mean(1) * batch.weights).sum() / size

        def add_part(total: Any, part: tuple[Batch, Noise]) -> tuple[Any, None]:
            return optax.tree.add(total, jax.value_and_grad(loss_of)(trainable, *part)), None

        whole = (batch, Noise.for_step(seed, state.step, size))
        if parts == 1:
            loss, gradients = jax.value_and_grad(loss_of)(trainable, *whole)
        else:
            zero = (jnp.zeros(()), optax.tree.zeros_like(trainable))
            (loss, gradients), _ = jax.lax.scan(add_part, zero, in_parts(whole, parts))

        update = adamw(self.train, peak, self.blueprint).update
        updates, optimiser = update(gradients, state.optimiser, trainable)
        weights = state.weights | optax.apply_updates(trainable, updates)
        metrics = {"loss": loss, "learning_rate": peak * schedule(self.train, state.step)}
        return State(state.step + 1, weights, optimiser), metrics

    def _steps(
        self, state: State, batches: Batch, count: Int[Array, ""], *scalars: Array
    ) -> tuple[State, Metrics]:
        def take(index: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            batch = jax.tree.map(lambda x: x[:, index], batches)
            state, metrics = self._step(carry[0], batch, *scalars)
            return state, {name: carry[1][name].at[index].set(metrics[name]) for name in metrics}

        empty = dict.fromkeys(("learning_rate", "loss"), jnp.zeros(self.steps_per_call))
        return jax.lax.fori_loop(0, count, take, (state, empty))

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

    def abstract_batch(self, size: int, length: int | None = None) -> Batch:
        a = self.architecture
        tokens = (size, *[2] * (a.inputs == 2), length or a.length)
        parts = (
            (tokens, np.uint16),
            ((size,) if a.has_cls else tokens, np.int32),
            ((size,), np.float32),
        )
        return Batch(*(self._abstract(shape, dtype, "batch") for shape, dtype in parts))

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

    def _training(self, function: Callable[..., Any], *inputs: Any) -> Compiled:
        scalars = self._abstract((), np.int32), self._abstract((), np.float32)
        outputs = (self._shardings, self.layout.sharding())
        program = jax.jit(function, out_shardings=outputs, donate_argnums=0)
        return self._compile(program, self.abstract_state, *inputs, *scalars)

    def step(self, length: int | None = None) -> Compiled:
        """(state, batch, seed, peak rate) -> (state, metrics). The state given is used up."""
        if (key := ("step", length or self.architecture.length)) not in self._by_size:
            batch = self.abstract_batch(self.train.batch, length)
            self._by_size[key] = self._training(self._step, batch)
        return self._by_size[key]

    @cached_property
    def steps_per_call(self) -> int:
        if self.train.steps_per_call or self.layout.device.platform == "cpu":
            return self.train.steps_per_call or 1
        flops = counts.step_flops(self.architecture, self.train.batch) / self.layout.mesh.size
        return int(np.clip(_FLOPS_A_CALL // flops, 1, _MOST_STEPS_A_CALL))

    def steps(self, length: int | None = None) -> Compiled:
        """Like `step`, with batches stacked on axis 1, and after them how many to take."""
        if (key := ("steps", length or self.architecture.length)) not in self._by_size:
            batches = jax.tree.map(
                lambda x: x.update(shape=(x.shape[0], self.steps_per_call, *x.shape[1:])),
                self.abstract_batch(self.train.batch, length),
            )
            self._by_size[key] = self._training(self._steps, batches, self._abstract((), np.int32))
        return self._by_size[key]

    def advance(self, state: State, batches: list[Batch], *scalars: Array) -> tuple[State, Metrics]:
        """One call of the device, for this host's rows of up to `steps_per_call` batches."""
        size, length = self.train.batch, batches[0].tokens.shape[-1]
        if self.steps_per_call == 1:
            return self.step(length)(state, self.layout.put(batches[0], size), *scalars)
        filled = batches + batches[:1] * (self.steps_per_call - len(batches))
        stacked = self.layout.put(jax.tree.map(lambda *x: np.stack(x, 1), *filled), size)
        return self.steps(length)(state, stacked, np.int32(len(batches)), *scalars)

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

    def inference(self, batch: int, length: int | None = None) -> Compiled:
        """(frozen weights, tokens) -> logits."""
        if (key := ("inference", batch, length or self.architecture.length)) not in self._by_size:
            program = jax.jit(self._logits, out_shardings=self.layout.sharding())
            inputs = self.abstract_frozen, self.abstract_batch(batch, length).tokens
            self._by_size[key] = self._compile(program, *inputs)
        return self._by_size[key]

    def likeness(self, weights: Weights, tokens: np.ndarray) -> dict[str, list[float]]:
        """Of the tokens, layer by layer, on a few examples."""
        parts = self.layout.sizes.data * self.layout.sizes.fsdp
        count = parts * -(-LIKENESS_EXAMPLES // parts)
        own = tokens[self.layout.own_rows(count) % len(tokens), ..., :_LIKENESS_LENGTH]
        found = self._likeness(weights, self.layout.put(own, count))
        return {name: np.asarray(x, float).round(4).tolist() for name, x in found.items()}

    @cached_property
    def _likeness(self) -> Wrapped:
        def measure(weights: Weights, tokens: Array) -> collapse.Likeness:
            return collapse.by_layer(self.blueprint.model(weights), tokens, self.layout)

        return jax.jit(measure, out_shardings=self.layout.sharding())
