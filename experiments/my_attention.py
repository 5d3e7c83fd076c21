"""An attention type of your own, as an example: each key has a sigmoid gate, and no softmax."""

import jax

from wideattn.model.attention import Attention


class Sigmoid(Attention):
    def attend(self, q, k, v, context):  # each is [batch, heads, n, head_dim]
        valid = context.valid[:, None, None, :]  # False at padding
        gates = jax.nn.sigmoid(q @ k.mT * q.shape[-1] ** -0.5) * valid
        return (gates / valid.sum(-1, keepdims=True)).astype(v.dtype) @ v
