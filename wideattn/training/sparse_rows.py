"""A step that reads and updates only the rows of the table of tokens that its batch has.

The batch's rows make a small table, and its tokens are renumbered for that. So the step of a
smaller model does the work, with any optimiser. As in PyTorch's SparseAdam, a row's moments and
its decay stand still in the steps that do not use it.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from wideattn.config.train import TrainConfig
from wideattn.model.architecture import Architecture

TABLE = "embedding.tokens"
_LARGE = 2**16  # rows

Rows = Int[Array, " rows"]
"""Rows of the table. Those that only fill the array up are past its end."""


def are_used(train: TrainConfig, config: Architecture) -> bool:
    # N-grams are hashed from the true tokens, and denoising predicts them.
    if config.embedding != "bert" or config.ngrams or config.denoising:
        return False
    return config.vocabulary > _LARGE if train.sparse_rows == "auto" else train.sparse_rows


def of_batch(
    config: Architecture, tokens: Int[Array, "batch length"]
) -> tuple[Architecture, Rows, Int[Array, "batch length"]]:
    """The smaller model, its rows, and the tokens by its numbers. It has the separator as 1."""
    tokens, beyond = tokens.astype(jnp.int32), config.vocabulary
    is_text = (tokens != 0) & (tokens != config.separator)
    size = min(tokens.size, config.vocabulary)
    of_text, places = jnp.unique(
        jnp.where(is_text, tokens, beyond), return_inverse=True, size=size, fill_value=beyond
    )
    rows = jnp.concatenate([jnp.array([0, config.separator]), of_text])
    renumbered = jnp.where(is_text, places.reshape(tokens.shape) + 2, tokens != 0)
    return config.model_copy(update={"vocabulary": len(rows), "separator": 1}), rows, renumbered


def _is_of_the_table(path: Any, x: Array, config: Architecture) -> bool:
    return getattr(path[-1], "key", "") == TABLE and x.shape[:1] == (config.vocabulary,)


def gathered(state: Any, rows: Rows, config: Architecture) -> Any:
    """The state with only these rows of the table, and of the optimiser's arrays for it."""

    def part(path: Any, x: Array) -> Array:
        return x.at[rows].get(mode="fill", fill_value=0) if _is_of_the_table(path, x, config) else x

    return jax.tree.map_with_path(part, state)


def scattered(state: Any, updated: Any, rows: Rows, config: Architecture) -> Any:
    """The `updated` state, with its rows back in the tables of `state`."""

    def whole(path: Any, x: Array, new: Array) -> Array:
        return x.at[rows].set(new, mode="drop") if _is_of_the_table(path, x, config) else new

    return jax.tree.map_with_path(whole, state, updated)
