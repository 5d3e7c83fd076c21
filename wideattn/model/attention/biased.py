"""Softmax attention with a bias on the query, which is all that BERT's biases amount to here.

A key's bias shifts all of a row's scores alike, and softmax ignores that. A row's weights sum to 1,
so a value's bias is a part of the output's, which the block holds.
"""

import jax.numpy as jnp
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Heads, Stream, to_heads
from wideattn.model.attention.softmax import Softmax


class Biased(Softmax):
    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        zeros = jnp.zeros((config.heads, config.head_dim))
        self.query_bias = nnx.Param(zeros, axes=("heads", None), input_axes=None)

    def project_queries(self, z: Stream, weight: nnx.Variable) -> Heads:
        return to_heads(z, weight) + self.query_bias[...][:, None].astype(z.dtype)
