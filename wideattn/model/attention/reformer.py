"""Attention among positions whose queries hash alike (Kitaev et al., arXiv 2001.04451)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention import windows
from wideattn.model.attention.base import (
    MASKED,
    Attention,
    Buffer,
    Heads,
    Stream,
    scaled,
    to_heads,
)
from wideattn.model.execution import Context

# Far below any real score and far above MASKED: a position sees itself only if it is alone.
_SELF = -1e5


class Reformer(Attention):
    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        del self.key  # keys are the queries, at length 1
        options = config.reformer
        shape = options.rounds, config.heads, config.head_dim, options.buckets // 2
        self.rotations = Buffer(jax.random.normal(rngs.params(), shape), axes=(None, "heads"))

    def __call__(self, z: Stream, context: Context) -> Stream:
        q, v = self.queries_of(z), to_heads(z, self.value)
        outs, log_sums = jax.vmap(
            lambda rotation, index: self._round(q, v, rotation, context.at(index))
        )(self.rotations[...], jnp.arange(self.architecture.reformer.rounds))
        return self.merge_heads((outs * jax.nn.softmax(log_sums, 0)).sum(0).astype(z.dtype))

    def _round(
        self, q: Heads, v: Heads, rotation: Float[Array, "heads head_dim half"], context: Context
    ) -> tuple[Heads, Float[Array, "batch heads n 1"]]:
        """The output under one hash, and the logarithm of its normaliser."""
        config, n, size = self.architecture, q.shape[2], self.architecture.reformer.chunk
        turned = q.astype(jnp.float32) @ rotation
        bucket = jnp.concatenate([turned, -turned], -1).argmax(-1)
        order = jnp.argsort(
            jnp.where(context.valid[:, None], bucket, config.reformer.buckets), stable=True
        )
        label = (bucket + 1) * context.valid[:, None]  # 0 for padding, as for a chunk's filler

        def in_chunks(x: Array) -> Array:
            return windows.in_blocks(jnp.take_along_axis(x, order[..., None], 2), size)

        def with_previous(x: Array) -> Array:
            previous = jnp.concatenate([jnp.zeros_like(x[:, :, :1]), x[:, :, :-1]], 2)
            return jnp.concatenate([x, previous], 3)

        q, v, label = in_chunks(q), in_chunks(v), in_chunks(label[..., None])
        k = q * jax.lax.rsqrt((q * q).sum(-1, jnp.float32, keepdims=True) + 1e-12).astype(q.dtype)
        scores = (scaled(q) @ with_previous(k).mT).astype(jnp.float32)
        scores = jnp.where(label == with_previous(label).mT, scores, MASKED)
        scores = jnp.where(np.eye(size, 2 * size, dtype=bool), _SELF, scores)
        weights = context.noise.drop(jax.nn.softmax(scores), config.attention_dropout)
        results = (
            weights.astype(v.dtype) @ with_previous(v),
            jax.nn.logsumexp(scores, -1, keepdims=True),
        )
        back = jnp.argsort(order)[..., None]
        return jax.tree.map(
            lambda x: jnp.take_along_axis(windows.in_sequence(x, n), back, 2), results
        )
