"""What each head of a trained model attends to, what it is worth, and whether that is faithful."""

import math
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import logsumexp, softmax

from wideattn.data.task import Target
from wideattn.model import blocks
from wideattn.model.execution import Execution
from wideattn.model.weights import Blueprint, Weights
from wideattn.system.console import progress
from wideattn.system.errors import UserError
from wideattn.trained.explain import attribution
from wideattn.trained.run import TrainedRun

Example = Int[np.ndarray, "inputs length"]
Map = Float[np.ndarray, "inputs n"]
"""Over positions, with CLS first if the model has it."""

REMOVED = 0.1
RANDOM_DRAWS = 7


class Head(NamedTuple):
    layer: int
    head: int
    effect: float
    """How far the log-odds of the predicted label fall without it."""
    attends: Map


class Reader:
    """The programs that read a run's attention, compiled once, in float32."""

    def __init__(self, run: TrainedRun) -> None:
        if not run.task.explainable:
            raise UserError(f"Only texts can be explained, and {run.name} does not read any.")
        if run.target is Target.CHAIN:
            raise UserError(
                f"{run.name} answers through a chain, which no one map of attention explains. "
                "`wideattn generate` shows the chain."
            )
        if not blocks.type_of(run.architecture.block).has_usual_form():
            raise UserError(
                f"{run.architecture.block} defines its own __call__, so what its attention reads "
                "is not known. Define attention_input and after_attention in its place."
            )
        self.run = run
        self.architecture = run.architecture.model_copy(update={"dtype": "float32"})
        model = Blueprint(
            self.architecture, Execution(run.inference.model.execution.platform)
        ).model

        @jax.jit
        def inputs(weights: Weights, tokens: Array) -> tuple:
            streams, context = attribution.inputs_of_layers(model(weights).backbone, tokens)
            return streams, context, attribution.read_out(self.architecture.pool, context.valid)

        @partial(jax.jit, static_argnames="cls")
        def back(weights: Weights, *arguments: Array, cls: bool = False) -> Array:
            return attribution.passed_back(model(weights).backbone, *arguments, cls)  # type: ignore[call-arg,arg-type]

        @jax.jit
        def logits(weights: Weights, tokens: Array, kept: Float[Array, "layers heads"]) -> Array:
            name = "blocks.attention.output"
            without = model(weights | {name: weights[name] * kept[..., None, None]})
            one = tokens.reshape(self.architecture.tokens_shape(1, tokens.shape[-1]))
            objective = run.inference.objective
            found = objective.logits(without, one, None)
            return objective.answers(found, (tokens[:1] != 0).sum(-1))[0]

        self._inputs, self._back, self._logits = (
            partial(program, run.weights) for program in (inputs, back, logits)
        )

    @property
    def is_exact(self) -> bool:
        return len(self.architecture.order) == 1

    def maps(self, tokens: Example, of_heads: bool) -> tuple[Map, np.ndarray]:
        """The whole model's, and if asked [layers, heads, ...] each head's, rolled to the input."""
        (streams, context, shares), order = self._inputs(tokens), self.architecture.order

        def back(turn: int, shares: Array, cls: bool = False) -> Array:
            return self._back(order[turn], streams[turn], context, shares, cls=cls)

        heads = np.zeros((self.architecture.layers, self.architecture.heads, *shares.shape))
        for turn in reversed(range(len(order))):
            by_head = back(
                turn, shares, cls=self.architecture.pool == "cls" and turn == len(order) - 1
            )
            for head in range(self.architecture.heads if of_heads else 0):
                own = by_head[:, head]
                for below in reversed(range(turn)):
                    own = attribution.rolled(own, back(below, own))
                heads[order[turn], head] += own / order.count(order[turn])
            shares = by_head.mean(1) if self.is_exact else attribution.rolled(shares, by_head)
        return np.asarray(shares), heads

    def heads(self, tokens: Example) -> list[Head]:
        """The one whose removal moves the prediction most comes first."""
        maps = self.maps(tokens, of_heads=True)[1]
        every = np.ones((self.architecture.layers, self.architecture.heads))
        label = int(self._logits(tokens, every).argmax())

        def log_odds(kept: np.ndarray) -> float:
            logits = np.asarray(self._logits(tokens, kept), float)
            return float(logits[label] - logsumexp(np.delete(logits, label)))

        found: list[Head] = []
        with progress("Removing each head", every.size) as update:
            whole = log_odds(every)
            for layer, head in np.ndindex(every.shape):
                kept = every.copy()
                kept[layer, head] = 0
                found.append(Head(layer, head, whole - log_odds(kept), maps[layer, head]))
                update(len(found))
        return sorted(found, key=lambda head: -abs(head.effect))

    def faithfulness(self, tokens: Example, rng: np.random.Generator) -> tuple[float, float]:
        """How far the probabilities move without the most attended tokens, and without random ones.

        The distance is total variation: for two labels, the change of either's probability.
        """
        attended = abs(self.maps(tokens, of_heads=False)[0][:, -self.architecture.length :])
        rankings = [attended, *rng.random((RANDOM_DRAWS, *tokens.shape))]
        batch = np.stack([tokens, *(self._without_top(tokens, ranking) for ranking in rankings)])
        shape = self.architecture.tokens_shape(len(batch), self.architecture.length)
        chances = softmax(self.run.logits(batch.reshape(shape)), -1)
        moved = abs(chances[1:] - chances[0]).sum(1, dtype=float) / 2
        return moved[0], moved[1:].mean()

    def _without_top(self, tokens: Example, ranking: Map) -> Example:
        """What remains moves up, as if the text had been typed so."""
        shorter = np.zeros_like(tokens)
        for row, own, scores in zip(shorter, tokens, ranking, strict=True):
            n = int(np.count_nonzero(own))
            # Without its last token, a model with a target there would be asked something else.
            removable = n if self.run.target is Target.LABEL else max(n - 1, 0)
            order = np.argsort(-scores[:removable], kind="stable")
            order = order[own[order] != self.architecture.separator]  # which is no part of a text
            top = order[: math.ceil(REMOVED * len(order))]
            row[: n - len(top)] = np.delete(own[:n], top)
        return shorter
