"""Softmax attention with a bias on the query, which is all that BERT's biases amount to here.

A key's bias shifts all of a row's scores alike, and softmax ignores that. A row's weights sum to 1,
so a value's bias is a part of the output's, which the block holds.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Heads, Row, scaled
from wideattn.model.attention.softmax import Softmax
from wideattn.model.context import Context


class Biased(Softmax):
    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        zeros = jnp.zeros((config.heads, config.head_dim))
        self.query_bias = nnx.Param(zeros, axes=("heads", None), input_axes=None)

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        return super().attend(q + self.query_bias[...][:, None].astype(q.dtype), k, v, context)

    def first_query(self, first: Row) -> Float[Array, "batch heads head_dim"]:
        return super().first_query(first) + scaled(self.query_bias[...]).astype(first.dtype)
