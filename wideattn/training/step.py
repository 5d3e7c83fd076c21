"""One step of training. `programs.py` compiles it, and lays it out on a mesh."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from wideattn.config.train import TrainConfig
from wideattn.data.batches import Batch
from wideattn.model.dropout import Noise
from wideattn.model.weights import Blueprint, Weights
from wideattn.parallel.pipeline import in_parts
from wideattn.training.objectives import Objective
from wideattn.training.optimisers import optimiser_for, schedule

Metrics = dict[str, Float[Array, ""]]


class State(NamedTuple):
    step: Int[Array, ""]
    weights: Weights
    optimiser: optax.OptState


@dataclass(frozen=True)
class Trainer:
    blueprint: Blueprint
    objective: Objective
    config: TrainConfig

    def initial(self, seed: Int[Array, ""]) -> State:
        weights = self.blueprint.initial(seed)
        optimiser = optimiser_for(self.config, self.blueprint, peak_rate=0.0, step=0)
        return State(jnp.zeros((), jnp.int32), weights, optimiser.init(self._trainable(weights)))

    def step(
        self, state: State, batch: Batch, seed: Int[Array, ""], peak_rate: Float[Array, ""]
    ) -> tuple[State, Metrics]:
        noise = Noise.for_step(seed, state.step, self.config.batch)
        loss, gradients = self._loss_and_gradients(state.weights, batch, noise)

        trainable = self._trainable(state.weights)
        optimiser = optimiser_for(self.config, self.blueprint, peak_rate, state.step)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser, trainable)
        weights = state.weights | optax.apply_updates(trainable, updates)

        # Any number here reaches metrics.jsonl, TensorBoard and `load_results`.
        metrics = {
            "loss": loss,
            "learning_rate": peak_rate * schedule(self.config, state.step),
            "gradient_norm": optax.tree.norm(gradients),
        }
        return State(state.step + 1, weights, optimiser_state), metrics

    def _loss_and_gradients(
        self, weights: Weights, batch: Batch, noise: Noise
    ) -> tuple[Float[Array, ""], Weights]:
        config, trainable = self.config, self._trainable(weights)

        @jax.value_and_grad
        def of_part(trainable: Weights, part: Batch, noise: Noise) -> Float[Array, ""]:
            logits = self.blueprint.model(weights | trainable)(part.tokens, noise)
            losses = self.objective.losses(logits, part.targets, config.label_smoothing)
            return (losses * part.weights).sum() / config.batch

        if config.accumulate == 1:
            return of_part(trainable, batch, noise)

        def add(total: Any, part: tuple[Batch, Noise]) -> tuple[Any, None]:
            return optax.tree.add(total, of_part(trainable, *part)), None

        zero = jnp.zeros(()), optax.tree.zeros_like(trainable)
        return jax.lax.scan(add, zero, in_parts((batch, noise), config.accumulate))[0]

    def _trainable(self, weights: Weights) -> Weights:
        """Without buffers, such as BigBird's random blocks."""
        return {name: weights[name] for name in self.blueprint.trainable}
