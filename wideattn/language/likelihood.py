"""The log probability of the ends of texts, on any mesh."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from wideattn.data.tokens.vocabulary import as_ids
from wideattn.inference.generation import power_of_two
from wideattn.language import packing
from wideattn.language.packing import Row, Text
from wideattn.model import trees
from wideattn.model.heads import Unembedding
from wideattn.model.trees import Trees
from wideattn.model.weights import Weights
from wideattn.objectives import chunked
from wideattn.parallel.sharded import Program, ShardedModel

# For each device at a time: the tokens that it reads, and those that it scores.
_ON_A_CPU, _ON_AN_ACCELERATOR = (1024, 128), (8192, 1024)
# A tree's attention forms all of its scores, so longer texts take the model's own kernel.
_SHORTEST_TREE, _LONGEST_TREE, _SHORTEST_ROW = 128, 2048, 32


class Likelihoods(NamedTuple):
    log_probability: Float[np.ndarray, " texts"]
    is_greedy: Bool[np.ndarray, " texts"]
    """Whether each token that was asked for is the likeliest."""


class Likelihood:
    """The programs of one model, which all of its seeds share."""

    def __init__(self, model: ShardedModel) -> None:
        self._model, self._layout = model, model.layout
        self._reads_trees, self._parts = (
            trees.can_read(model.architecture),
            self._layout.parts("batch"),
        )
        on_a_cpu = self._layout.device.platform == "cpu"
        self._tokens, self._scored = _ON_A_CPU if on_a_cpu else _ON_AN_ACCELERATOR
        self.unembedding = model.program(self._unembedding, model.abstract_weights)
        """The program (weights) -> the last layer, which takes a copy of a tied table to make."""
        self._reading, self._scoring = cache(self._reading_program), cache(self._scoring_program)

    def of(
        self,
        weights: Weights,
        last: Unembedding,
        items: Sequence[Sequence[Text]],
        after_batch: Callable[[float], None] = lambda _: None,
    ) -> Likelihoods:
        """For all texts of all items in turn. `after_batch` gets the share that is done."""
        texts = [text for item in items for text in item]
        batches = list(self._batches(items, texts))
        nats, wrong = np.zeros(len(texts)), np.zeros(len(texts))

        def fetch(asking: list[list[int]], scores: list[Array]) -> None:
            found = np.concatenate([np.reshape(np.asarray(one), (-1, 2)) for one in scores])
            each = np.repeat(found[: len(asking)], list(map(len, asking)), 0)
            np.add.at(nats, owners := np.concatenate(asking), each[:, 0])
            np.add.at(wrong, owners, 1 - each[:, 1])

        previous = None
        for number, (size, is_tree, rows) in enumerate(batches):
            running = self._started(weights, last, size, is_tree, rows)
            if previous:  # fetched a batch late, so that the device never waits
                fetch(*previous)
                after_batch(number / len(batches))
            previous = running
        if previous:
            fetch(*previous)
        return Likelihoods(-nats, wrong == 0)

    def _batches(
        self, items: Sequence[Sequence[Text]], texts: list[Text]
    ) -> Iterator[tuple[int, bool, list[Row]]]:
        by_size: dict[tuple[int, bool], list[int]] = {}
        numbers = itertools.count()
        for item in filter(None, items):  # whose texts stay together, since they share a context
            size = self._size_for(max(len(text.tokens) for text in item) - 1)
            by_size.setdefault(size, []).extend(itertools.islice(numbers, len(item)))
        for (length, is_tree), own in sorted(by_size.items()):
            rows = packing.rows(texts, own, length, share=is_tree)
            while some := list(itertools.islice(rows, self._rows_for(length))):
                yield length, is_tree, some

    def _size_for(self, longest: int) -> tuple[int, bool]:
        """The length of a row, and whether it is a tree, which has room for other endings."""
        if self._reads_trees and longest <= _LONGEST_TREE:
            return min(power_of_two(max(longest * 3 // 2, _SHORTEST_TREE)), _LONGEST_TREE), True
        length = power_of_two(max(longest, _SHORTEST_ROW))
        return min(length, self._model.architecture.length), False

    def _rows_for(self, size: int) -> int:
        return max(self._tokens // size, 1) * self._parts

    def _started(
        self, weights: Weights, last: Unembedding, size: int, is_tree: bool, rows: list[Row]
    ) -> tuple[list[list[int]], list[Array]]:
        """Who asks for each token, and its loss and whether it is the likeliest."""
        given = np.zeros((3, self._rows_for(size), size), np.int32)
        for number, row in enumerate(rows):
            given[:, number, : len(row.tokens)] = row.tokens, row.depths, row.ends
        features = self._reading(size, is_tree)(weights, self._placed(Trees(*given)))
        asked = np.array([(n, *one) for n, row in enumerate(rows) for one in row.asked], np.int32)
        asked[:, 2] = as_ids(asked[:, 2])
        filled = np.pad(asked, ((0, -len(asked) % (self._parts * self._scored)), (0, 0)))
        chunks = filled.reshape(-1, self._parts, self._scored, 3)
        scores = [self._scoring(size)(last, features, self._placed(one)) for one in chunks]
        return [texts for row in rows for texts in row.asked.values()], scores

    def _placed(self, whole: Any) -> Any:
        count = len(jax.tree.leaves(whole)[0])
        own = jax.tree.map(lambda x: x[self._layout.own_rows(count)], whole)
        return self._layout.as_argument(own, count)

    def _unembedding(self, weights: Weights) -> Unembedding:
        last = self._model.blueprint.model(weights).unembedding()
        return last._replace(kernel=last.kernel.astype(self._model.architecture.dtype))

    def _reading_program(self, size: int, is_tree: bool) -> Program:
        """The program (weights, rows) -> features."""
        model = self._model

        def read(weights: Weights, rows: Trees) -> Float[Array, "batch size width"]:
            transformer = model.blueprint.model(weights)
            if is_tree:
                return trees.features(transformer, rows)
            return transformer.backbone(rows.tokens)

        rows = Trees(*[model.abstract((self._rows_for(size), size), np.int32, "batch")] * 3)
        by_batch = self._layout.sharding("batch")
        return model.program(read, model.abstract_weights, rows, out_shardings=by_batch)

    def _scoring_program(self, size: int) -> Program:
        """The program (last layer, features, a row, place and id for each token) -> scores."""
        model, config = self._model, self._model.architecture

        def score(
            last: Unembedding, features: Array, asked: Int[Array, "parts tokens 3"]
        ) -> Float[Array, "parts tokens 2"]:
            rows, places, ids = jnp.unstack(asked, axis=-1)
            picked = chunked.Rows(features[rows, places], ids, jnp.ones(ids.shape))
            return chunked.scores(last, picked, model.execution)

        last = jax.eval_shape(self._unembedding, model.abstract_weights)
        return model.program(
            score,
            jax.tree.map(lambda x: model.abstract(x.shape, x.dtype), last),
            model.abstract((self._rows_for(size), size, config.width), config.dtype, "batch"),
            model.abstract((self._parts, self._scored, 3), np.int32, "batch"),
        )
