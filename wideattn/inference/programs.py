"""The programs of weights that no longer change: one for logits, and two for writing text."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int

from wideattn.data.examples import Batch
from wideattn.model import decoding
from wideattn.model.attention.softmax import Cache
from wideattn.model.tables import Tables
from wideattn.model.transformer import Transformer
from wideattn.model.weights import Weights
from wideattn.objectives import Objective, next_token
from wideattn.parallel.sharded import Program, ShardedModel, shardings_of


class Frozen(NamedTuple):
    """Weights that will not change, and what can be computed from them once."""

    weights: Weights
    tables: Tables | None


class Inference:
    def __init__(self, model: ShardedModel, objective: Objective, batch: int) -> None:
        """`batch` is the most examples that are computed at a time."""
        self.model, self.objective, self.batch = model, objective, batch
        self.scores = jax.jit(
            lambda logits, targets, temperature=1: objective.scores(logits / temperature, targets),
            out_shardings=model.layout.sharding(),
        )
        self.logits, self.scores_of = cache(self._logits), cache(self._scores_of)
        self.by_position = cache(self._by_position)
        self._build_tables = model.program(self._tables, model.abstract_weights)

    def _tables(self, weights: Weights) -> Tables | None:
        return self.model.blueprint.model(weights).backbone.frozen_tables()

    @cached_property
    def abstract_frozen(self) -> Frozen:
        weights, abstract = self.model.abstract_weights, self.model.abstract
        tables = jax.eval_shape(self._tables, weights)
        return Frozen(weights, jax.tree.map(lambda x: abstract(x.shape, x.dtype), tables))

    def freeze(self, weights: Weights) -> Frozen:
        has_tables = self.abstract_frozen.tables is not None
        return Frozen(weights, self._build_tables(weights) if has_tables else None)

    def _logits(self, batch: int, length: int) -> Program:
        """The program (frozen weights, tokens) -> logits."""

        def infer(frozen: Frozen, tokens: Int[Array, "batch *pair length"]) -> Array:
            model = self.model.blueprint.model(frozen.weights)
            return self.objective.logits(model, tokens, frozen.tables)

        tokens = self.model.abstract_tokens(batch, length)
        return self.model.program(infer, self.abstract_frozen, tokens)

    def _scores_of(self, batch: int, length: int) -> Program:
        """The program (frozen weights, a batch) -> scores, for `Objective.scores_of`."""
        return self._of_a_batch(self.objective.scores_of, batch, length)

    def _by_position(self, length: int) -> Program:
        """A language model's program (frozen weights, a full batch) -> each position's scores."""
        return self._of_a_batch(next_token.by_position, self.batch, length)

    def _of_a_batch(
        self, function: Callable[[Transformer, Batch], Any], batch: int, length: int
    ) -> Program:
        def score(frozen: Frozen, given: Batch) -> Any:
            return function(self.model.blueprint.model(frozen.weights), given)

        tokens = self.model.abstract_tokens(batch, length)
        given = {"tokens": tokens, "targets": tokens.update(dtype=np.int32)}
        return self.model.program(score, self.abstract_frozen, given)


class Decoding:
    def __init__(self, model: ShardedModel, barred: tuple[int, ...] = ()) -> None:
        """`barred` are the classes that are never written."""
        self.model, self.barred = model, barred
        self.reading, self.writing = cache(self._reading), cache(self._writing)

    def abstract_text(self, batch: int, capacity: int, cached: bool) -> decoding.Text:
        config, abstract = self.model.architecture, self.model.abstract
        shape = batch, config.key_heads, capacity, config.head_dim
        heads = abstract(shape, config.dtype, "batch", "heads")
        return decoding.Text(
            abstract((batch, capacity), np.int32, "batch"),
            abstract((batch,), np.int32, "batch"),
            [Cache(heads, heads) for _ in config.order] if cached else [],
        )

    def _reading(self, batch: int, length: int, capacity: int, cached: bool) -> Program:
        """The program (weights, prompts of up to `length`) -> text."""
        model, text = self.model, self.abstract_text(batch, capacity, cached)

        def read(weights: Weights, prompts: Int[Array, "batch length"]) -> decoding.Text:
            return decoding.read(model.blueprint.model(weights), prompts, capacity, cached)

        inputs = model.abstract_weights, model.abstract_tokens(batch, length)
        return model.program(read, *inputs, out_shardings=shardings_of(text))

    def _writing(self, batch: int, capacity: int, cached: bool) -> Program:
        """The program (weights, text, count, sampling) -> (text, tokens). It uses up the text."""
        model, text = self.model, self.abstract_text(batch, capacity, cached)

        def write(
            weights: Weights, text: decoding.Text, count: Array, sampling: decoding.Sampling
        ) -> tuple[decoding.Text, Int[Array, "batch capacity"]]:
            transformer = model.blueprint.model(weights)
            text, written = decoding.write(
                transformer, text, count, capacity, sampling, self.barred
            )
            return text, written.tokens

        sampling = decoding.Sampling(
            model.abstract((), np.float32),
            model.abstract((batch,), np.uint32),
            model.abstract((batch,), np.int32),
        )
        inputs = model.abstract_weights, text, model.abstract((), np.int32), sampling
        outputs = shardings_of(text), model.layout.sharding()
        return model.program(write, *inputs, out_shardings=outputs, donate_argnums=1)
