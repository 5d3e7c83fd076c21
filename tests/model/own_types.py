"""Attention types as a user would write them."""

import jax
import jax.numpy as jnp

from wideattn.model.attention import Attention, Softmax
from wideattn.model.attention.base import to_heads
from wideattn.model.blocks import Llama


class Plain(Attention):
    can_be_causal = True

    def attend(self, q, k, v, context):
        seen = context.valid[:, None, None, :]
        if self.architecture.causal:
            seen &= jnp.tri(q.shape[2], dtype=bool)
        return jax.nn.softmax(jnp.where(seen, q @ k.mT * q.shape[-1] ** -0.5, -1e30)) @ v


class Empty(Softmax):
    pass


class Sharper(Softmax):
    def attend(self, q, k, v, context):
        return super().attend(3 * q, k, v, context)


class Unmasked(Softmax):
    def attend(self, q, k, v, context):
        return jax.nn.softmax(q @ k.mT) @ v


class Gated(Softmax):
    def __call__(self, z, context):
        return jax.nn.sigmoid(z) * super().__call__(z, context)


class Unturned(Softmax):
    def __call__(self, z, context):
        q, k, v = (to_heads(z, weight) for weight in (self.query, self.key, self.value))
        return self.merge_heads(self.attend(q, k, v, context))


class SharperBlock(Llama):
    def __init__(self, config, rngs):
        super().__init__(config, rngs)
        self.attention = Sharper(config, rngs)
