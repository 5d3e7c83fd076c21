"""One step of training. `programs.py` compiles it, and lays it out on a mesh."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from wideattn.config.train import TrainConfig
from wideattn.data.examples import Batch
from wideattn.model.dropout import Noise
from wideattn.model.weights import Blueprint, Weights
from wideattn.objectives import Objective
from wideattn.parallel.pipeline import in_parts
from wideattn.training import sparse_rows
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
    teacher: Blueprint | None = None
    """A model whose features each batch gets. Its weights are the last argument of a step."""

    def initial(self, seed: Int[Array, ""]) -> State:
        return self.starting_from(self.blueprint.initial(seed))

    def starting_from(self, weights: Weights) -> State:
        optimiser = optimiser_for(self.config, self.blueprint, peak_rate=0.0, step=0)
        return State(jnp.zeros((), jnp.int32), weights, optimiser.init(self._trainable(weights)))

    def step(
        self,
        state: State,
        batch: Batch,
        seed: Int[Array, ""],
        peak_rate: Float[Array, ""],
        teacher: Weights | None = None,
    ) -> tuple[State, Metrics]:
        if self.teacher and teacher:
            batch = batch | {"teacher": self.teacher.model(teacher).backbone(batch["tokens"])}
        config = self.blueprint.architecture
        if self.config.sparse_rows is not True:
            return self._update(state, batch, seed, peak_rate)
        smaller, rows, tokens = sparse_rows.of_batch(config, batch["tokens"])
        trainer = replace(self, blueprint=Blueprint(smaller, self.blueprint.execution))
        part = sparse_rows.gathered(state, rows, config)
        part, metrics = trainer._update(part, batch | {"tokens": tokens}, seed, peak_rate)
        return sparse_rows.scattered(state, part, rows, config), metrics

    def _update(
        self, state: State, batch: Batch, seed: Int[Array, ""], peak_rate: Float[Array, ""]
    ) -> tuple[State, Metrics]:
        peak_rate /= len(self.blueprint.architecture.order) ** self.config.rate_by_depth
        noise = Noise.for_step(seed, state.step, self.config.batch)
        losses, gradients = self._loss_and_gradients(state.weights, batch, noise)

        trainable = self._trainable(state.weights)
        optimiser = optimiser_for(self.config, self.blueprint, peak_rate, state.step)
        updates, optimiser_state = optimiser.update(gradients, state.optimiser, trainable)
        weights = state.weights | optax.apply_updates(trainable, updates)

        # Any number here reaches metrics.jsonl, TensorBoard and `load_results`.
        metrics = losses | {
            "learning_rate": peak_rate * schedule(self.config, state.step),
            "gradient_norm": optax.tree.norm(gradients),
        }
        return State(state.step + 1, weights, optimiser_state), metrics

    def _loss_and_gradients(
        self, weights: Weights, batch: Batch, noise: Noise
    ) -> tuple[Metrics, Weights]:
        config, trainable = self.config, self._trainable(weights)

        def loss(trainable: Weights, part: Batch, noise: Noise) -> tuple[Array, Metrics]:
            model = self.blueprint.model(weights | trainable)
            each = self.objective.training_losses(model, part, noise, config)
            losses = {name: (x * part["weights"]).sum() / config.batch for name, x in each.items()}
            return sum(losses.values(), jnp.zeros(())), losses

        def add(total: Weights, part: tuple[Batch, Noise]) -> tuple[Weights, Metrics]:
            gradients, losses = jax.grad(loss, has_aux=True)(trainable, *part)
            return optax.tree.add(total, gradients), losses

        if config.accumulate == 1:
            gradients, losses = jax.grad(loss, has_aux=True)(trainable, batch, noise)
            return losses, gradients
        parts = in_parts((batch, noise), config.accumulate)
        gradients, losses = jax.lax.scan(add, optax.tree.zeros_like(trainable), parts)
        return jax.tree.map(jnp.sum, losses), gradients

    def _trainable(self, weights: Weights) -> Weights:
        """The weights without buffers, such as BigBird's random blocks, and the frozen ones."""
        frozen = self.objective.frozen
        return {name: weights[name] for name in self.blueprint.trainable if name not in frozen}
