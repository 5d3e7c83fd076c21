"""The programs that train one model on one mesh.

The seed and the peak rate are arguments, so runs that differ only in those compile once.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from wideattn.config.schema import Study
from wideattn.config.shapes import Shape
from wideattn.config.sweep import single_run
from wideattn.config.train import TrainConfig
from wideattn.data.examples import Batch
from wideattn.data.tokens import encoders
from wideattn.hf import checkpoint, folding, language_config
from wideattn.hf.language_weights import LanguageWeights
from wideattn.inference import diagnostics
from wideattn.inference.programs import Decoding, Inference
from wideattn.model import counts
from wideattn.model.attention import trial
from wideattn.model.execution import Execution, Layout
from wideattn.model.settings.section import is_own
from wideattn.model.transformer import Transformer
from wideattn.model.weights import Blueprint, Weights
from wideattn.objectives import Objective
from wideattn.parallel import kernel_check, mesh
from wideattn.parallel.sharded import Program, ShardedModel, shardings_of
from wideattn.parallel.sizes import Machine
from wideattn.system.errors import UserError
from wideattn.training.spec import RunSpec, resolve
from wideattn.training.step import Metrics, State, Trainer

_ADDED = ("embedding.ngrams", "embedding.convolution")  # which no checkpoint has


def build_model(study: Study, shape: str, seed: int = 0) -> Transformer:
    """The untrained model that a run of this shape and seed starts from. Dropout is off."""
    run, device = single_run(study, Shape.parse(shape), seed, {}), jax.local_devices()[0]
    spec = resolve(run.for_inference(), Machine.of([device]))
    if spec.is_reshaped:
        raise UserError(
            f"{shape} is fitted to the study's text. `wideattn.train` at 0 steps gives it."
        )
    blueprint = Blueprint(spec.architecture, replace(execution_on([device], spec), layout=Layout()))
    here = jax.sharding.SingleDeviceSharding(device)
    like = {
        name: jax.ShapeDtypeStruct(variable.shape, variable.dtype, sharding=here)
        for name, variable in blueprint.variables.items()
    }
    given = _pretrained_weights(spec, like)
    return blueprint.model(given if len(given) == len(like) else blueprint.initial(seed) | given)


def execution_on(devices: Sequence[Any], spec: RunSpec) -> Execution:
    """The run's execution, laid out. Hosts that share these devices call it together."""
    execution = spec.execution
    if spec.tries_kernel:
        execution = kernel_check.checked(
            spec.architecture, execution, Machine.of(devices).spans_hosts
        )
    return replace(execution, layout=mesh.layout_on(devices, spec.sizes, spec.microbatches))


def _pretrained_weights(spec: RunSpec, like: dict[str, Any]) -> Weights:
    """Those that the checkpoint has, placed as `like` says. An encoder lacks its head."""
    if not spec.checkpoint:
        return {}
    if spec.architecture.causal:
        placed = LanguageWeights(language_config.read(spec.checkpoint)).placed
        return placed({name: x for name, x in like.items() if not name.startswith(_ADDED)})
    found = checkpoint.read(spec.checkpoint)
    whole = folding.folded(found, spec.architecture, encoders.of(spec.data).table)
    return {
        name: jax.make_array_from_callback(x.shape, like[name].sharding, x.__getitem__)
        for name, x in whole.items()
    }


class Programs(ShardedModel):
    """A run's model, with all of its programs. By default they are for all of its platform."""

    def __init__(
        self, spec: RunSpec, devices: Sequence[Any] = (), compiler_options: Mapping[str, Any] = {}
    ) -> None:
        self.spec, config, train = spec, spec.architecture, spec.train
        if is_own(config.attention) and (fault := trial.fault_of(config)):
            raise UserError(f"{config.attention} {fault}")
        execution = execution_on(devices or mesh.devices_of(spec.execution.platform), spec)
        super().__init__(config, execution, compiler_options)
        self.train = train
        self.source: ShardedModel | None = None
        if spec.source:
            self.source = ShardedModel(spec.source, execution, compiler_options, spec.source.dtype)
        self.training = Training(self, spec.objective, train, self.source if spec.teacher else None)
        # As many examples as training holds at a time, so that it fits wherever training does.
        self.inference = Inference(self, spec.objective, train.batch // train.accumulate)
        self.decoding = Decoding(self)
        self.token_correlation = diagnostics.token_correlation(self.blueprint, self.layout)

    def initial_state(self, seed: int) -> State:
        given = self.pretrained_weights()
        if len(given) == len(self.abstract_weights):
            return self.training.starting_from(given)
        state = self.training.initial(np.int32(seed))
        return self.training.starting_from(state.weights | given) if given else state

    def pretrained_weights(self) -> Weights:
        return _pretrained_weights(self.spec, self.abstract_weights)

    def source_weights(self) -> Weights:
        assert self.source
        return _pretrained_weights(self.spec, self.source.abstract_weights)


class Training:
    def __init__(
        self,
        model: ShardedModel,
        objective: Objective,
        config: TrainConfig,
        teacher: ShardedModel | None = None,
    ) -> None:
        self.model, self.config = model, config
        of_teacher = teacher.blueprint if teacher else None
        self.trainer = Trainer(model.blueprint, objective, config, of_teacher)
        self.abstract_teacher = [teacher.abstract_weights] if teacher else []
        """What a step takes after its `scalars`."""
        self.steps_per_call = self.config.steps_per_call or 1
        self.step, self.steps = cache(self._step), cache(self._steps)

    @cached_property
    def abstract_state(self) -> State:
        """The state's shapes. An optimiser's array is sharded like the weight of the same shape."""
        state = jax.eval_shape(self.trainer.starting_from, self.model.abstract_weights)

        def placed(path: Any, x: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
            name = getattr(path[-1], "key", "")
            if name in state.weights and x.shape == state.weights[name].shape:
                return self.model.abstract(x.shape, x.dtype, *self.model.blueprint.axes(name))
            return self.model.abstract(x.shape, x.dtype)

        return jax.tree.map_with_path(placed, state)

    def abstract_batch(self, size: int, length: int) -> Batch:
        batch = {"tokens": self.model.abstract_tokens(size, length)}
        for name, x in self.trainer.objective.of_an_example(length).items():
            batch[name] = self.model.abstract((size, *x.shape), x.dtype, "batch")
        return batch

    def scalars(self, seed: int, peak_rate: float) -> tuple[Array, Array]:
        """The arguments of a step that follow its batch."""
        return jax.device_put((np.int32(seed), np.float32(peak_rate)), self.model.layout.sharding())

    def _making_state(self, function: Callable[..., State], argument: Any, **jit: Any) -> Program:
        jit["out_shardings"] = shardings_of(self.abstract_state)
        return self.model.program(function, argument, runs_often=False, **jit)

    @cached_property
    def initial(self) -> Program:
        """The program (seed) -> state."""
        return self._making_state(self.trainer.initial, self.model.abstract((), np.int32))

    @cached_property
    def starting_from(self) -> Program:
        """The program (weights) -> state. It uses up the weights."""
        weights = self.model.abstract_weights
        return self._making_state(self.trainer.starting_from, weights, donate_argnums=0)

    def _updating(self, function: Callable[..., Any], *inputs: Any) -> Program:
        model, state = self.model, self.abstract_state
        scalars = model.abstract((), np.int32), model.abstract((), np.float32)
        arguments = state, *inputs, *scalars, *self.abstract_teacher
        outputs = shardings_of(state), model.layout.sharding()
        return model.program(function, *arguments, out_shardings=outputs, donate_argnums=0)

    def _step(self, length: int) -> Program:
        """The program (state, batch, seed, peak rate) -> (state, metrics). It uses up the state."""
        return self._updating(self.trainer.step, self.abstract_batch(self.config.batch, length))

    @property
    def cpu_flops_a_position(self) -> float:
        """0 on an accelerator, which computes far more in the time of a compilation."""
        config = self.model.architecture
        if self.model.layout.device.platform != "cpu":
            return 0
        return counts.step_flops(config, self.config.batch) / self.config.batch / config.longest

    def _steps(self, length: int) -> Program:
        """The program of several steps. It takes batches stacked on axis 1, and then a count."""
        batches = jax.tree.map(
            lambda x: x.update(shape=(x.shape[0], self.steps_per_call, *x.shape[1:])),
            self.abstract_batch(self.config.batch, length),
        )
        return self._updating(self._take_steps, batches, self.model.abstract((), np.int32))

    def _take_steps(
        self, state: State, batches: Batch, count: Int[Array, ""], *scalars: Any
    ) -> tuple[State, Metrics]:
        @jax.jit  # so that the loop and `eval_shape` share one trace
        def step(state: State, index: Array) -> tuple[State, Metrics]:
            return self.trainer.step(state, jax.tree.map(lambda x: x[:, index], batches), *scalars)

        def take(index: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            state, metrics = step(carry[0], index)
            return state, jax.tree.map(lambda all_, one: all_.at[index].set(one), carry[1], metrics)

        _, metrics = jax.eval_shape(step, state, count)
        empty = jax.tree.map(lambda x: jnp.zeros(self.steps_per_call, x.dtype), metrics)
        return jax.lax.fori_loop(jnp.int32(0), count, take, (state, empty))

    def program(self, length: int) -> Program:
        """The program that `advance` calls."""
        return self.step(length) if self.steps_per_call == 1 else self.steps(length)

    def advance(self, state: State, batches: list[Batch], *scalars: Any) -> tuple[State, Metrics]:
        """One call of the device, for this host's rows of up to `steps_per_call` batches."""
        program, put = self.program(batches[0]["tokens"].shape[-1]), self.model.layout.as_argument
        if self.steps_per_call == 1:
            return program(state, put(batches[0], self.config.batch), *scalars)
        filled = batches + batches[:1] * (self.steps_per_call - len(batches))
        stacked = put(jax.tree.map(lambda *x: np.stack(x, 1), *filled), self.config.batch)
        return program(state, stacked, np.int32(len(batches)), *scalars)
