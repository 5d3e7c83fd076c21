"""The laws that every attention type and block obeys, as far as they need no reference."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from wideattn.config.keys import validate
from wideattn.model.architecture import Architecture
from wideattn.model.attention import type_of
from wideattn.model.blocks import BLOCKS, Block
from wideattn.model.settings.section import is_own
from wideattn.model.weights import Blueprint, Weights
from wideattn.system import plugins
from wideattn.system.processes import Child
from wideattn.training.spec import load_own_parts

_SMALL = {"layers": 2, "heads": 2, "width": 16, "head_dim": 8, "mlp_dim": 32, "classifier_dim": 32}
_TASK = {"vocabulary": 20, "classes": 2, "length": 150, "dtype": "float32"}
_OVERFITTING_STEPS = 300


class Subject:
    """A small model with the type in it, and inputs: one full, two partly padding, one empty."""

    def __init__(self, config: Architecture) -> None:
        load_own_parts(config)
        self.config, self.full = config, config.model_copy(update={"fast_readout": False})
        self.weights: Weights = jax.jit(Blueprint(config).initial)(0)
        self.lengths = np.array([config.length, 3 * config.length // 4, config.length // 7, 0])
        self.tokens = self.random_tokens(self.lengths)

    @classmethod
    def named(cls, name: str, **changes: Any) -> "Subject":
        """The subject for an attention type or a block of this name."""
        key = "block" if _is_a_block(name) else "attention"
        validate({"shapes": "1x1", f"model.{key}": name})
        return cls(Architecture.model_validate(_SMALL | _TASK | {key: name} | changes))

    def random_tokens(self, lengths: Int[np.ndarray, " batch"]) -> Int[np.ndarray, "batch n"]:
        tokens = np.random.default_rng(0).integers(
            1, self.config.vocabulary, (len(lengths), self.config.length)
        )
        return tokens * (np.arange(self.config.length) < lengths[:, None])

    def logits(self, config: Architecture, tokens: np.ndarray) -> Float[Array, "batch classes"]:
        return jax.jit(lambda weights, x: Blueprint(config).model(weights)(x))(self.weights, tokens)

    def loss(
        self, config: Architecture, tokens: np.ndarray
    ) -> Callable[[Weights], tuple[Array, Array]]:
        """A function from the trainable weights to the loss on alternating labels, and logits."""

        def loss(trainable: Weights) -> tuple[Array, Array]:
            logits = Blueprint(config).model(self.weights | trainable)(jnp.asarray(tokens))
            labels = np.arange(len(tokens)) % 2
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), logits

        return loss

    @property
    def trainable(self) -> Weights:
        return {name: self.weights[name] for name in Blueprint(self.config).trainable}

    def gradients_and_logits(self, config: Architecture) -> tuple[Weights, Array]:
        return jax.jit(jax.grad(self.loss(config, self.tokens), has_aux=True))(self.trainable)

    @cached_property
    def baseline(self) -> tuple[Weights, Array]:
        return self.gradients_and_logits(self.full)


def _is_a_block(name: str) -> bool:
    if not is_own(name):
        return name in BLOCKS
    found = plugins.load("the class", name)
    return isinstance(found, type) and issubclass(found, Block)


def _close(found: Any, expected: Any) -> bool:
    same = jax.tree.map(lambda x, y: np.allclose(x, y, rtol=1e-3, atol=2e-5), found, expected)
    return jax.tree.all(same)


def _ignores_padding_and_batch_mates(s: Subject) -> bool:
    mean = s.config.model_copy(update={"pool": "mean"})  # so that every row counts
    alone = s.logits(mean, s.tokens[1:2, : s.lengths[1]])
    return _close(alone, s.logits(mean, s.tokens)[1:2])


def _is_finite_on_an_empty_input(s: Subject) -> bool:
    return all(np.isfinite(x).all() for x in jax.tree.leaves(s.baseline))


def _fast_equals_full(s: Subject) -> bool:
    return _close(s.gradients_and_logits(s.config), s.baseline)


def _bits(config: Architecture) -> bytes:
    s = Subject(config)
    return np.asarray(s.logits(s.full, s.tokens)).tobytes()


def _is_deterministic(s: Subject) -> bool:
    with Child() as child:
        return _bits(s.config) == child.call(_bits, s.config).result()


def _trains_every_parameter(s: Subject) -> bool:
    return all(np.abs(x[0]).max() > 1e-9 for name, x in s.baseline[0].items() if "blocks." in name)


def _overfits(s: Subject) -> bool:
    tokens = s.random_tokens(np.full(32, 24))[:, :24]
    loss, adam = s.loss(s.full.model_copy(update={"pool": "mean"}), tokens), optax.adam(1e-2)

    def step(state: tuple[Weights, Any], _: None) -> tuple[Any, Array]:
        gradients, logits = jax.grad(loss, has_aux=True)(state[0])
        updates, moments = adam.update(gradients, state[1])
        right = (logits.argmax(-1) == np.arange(len(tokens)) % 2).all()
        return (optax.apply_updates(state[0], updates), moments), right

    start = s.trainable, adam.init(s.trainable)
    return bool(jax.lax.scan(step, start, length=_OVERFITTING_STEPS)[1].any())


def _hides_the_future(s: Subject) -> bool:
    if not type_of(s.config.attention).can_be_causal:
        return True
    blueprint = Blueprint(s.config.model_copy(update={"causal": True, "pool": "mean"}))
    rows = jax.jit(lambda tokens: blueprint.model(s.weights).hidden_states(tokens)[-1])
    changed, kept = s.tokens[:1].copy(), s.lengths[1]
    changed[:, kept:] = 1
    return _close(rows(changed)[:, : kept + 1], rows(s.tokens[:1])[:, : kept + 1])


LAWS: dict[str, Callable[[Subject], bool]] = {
    "extra padding and batch-mates change nothing": _ignores_padding_and_batch_mates,
    "an empty input gives finite output and gradients": _is_finite_on_an_empty_input,
    "the fast readout equals the full one": _fast_equals_full,
    "evaluation is the same in a new process": _is_deterministic,
    "every parameter array of an inner layer gets a gradient": _trains_every_parameter,
    "it can overfit 32 examples": _overfits,
    "if it can be causal, it then hides the future": _hides_the_future,
}
