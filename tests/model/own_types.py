"""Attention types as a user would write them."""

import jax
import jax.numpy as jnp

from wideattn.model.attention import Attention, Softmax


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


class WithoutAttend(Attention):
    def __call__(self, z, context):
        return z
