"""Scores that are learned, and depend on position alone (Tay et al., arXiv 2005.00743)."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Stream, for_each_query, scaled, to_heads
from wideattn.model.attention.kernels import softmax_attention
from wideattn.model.attention.softmax import Softmax
from wideattn.model.execution import Context


class Synthesizer(Softmax):
    """The factorised random form. Its two factors act as queries and keys that ignore the input."""

    can_be_causal = first_row_is_softmax = False

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        shape, axes = (config.heads, config.longest, config.synthesizer.rank), ("heads", None, None)
        # So that the scores start with variance 1, as those of queries and keys do.
        draw = nnx.initializers.normal(config.synthesizer.rank**-0.25)
        self.rows = nnx.Param(draw(rngs.params(), shape), axes=axes)
        self.columns = nnx.Param(draw(rngs.params(), shape), axes=axes)
        if not config.synthesizer.dot_product:
            del self.query, self.key

    def __call__(self, z: Stream, context: Context) -> Stream:
        config, (batch, n, _) = self.architecture, z.shape
        q, k = (
            jnp.stack([x[:, :n].astype(z.dtype)]).repeat(batch, 0)
            for x in (self.rows, self.columns)
        )
        if config.synthesizer.dot_product:
            q = jnp.concatenate([q, scaled(self.queries_of(z))], -1)
            k = jnp.concatenate([k, for_each_query(self.keys_of(z), config.heads)], -1)
        return self.merge_heads(softmax_attention(q, k, to_heads(z, self.value), context, config))

    def first_scores(self, z: Stream) -> Float[Array, "batch heads n"]:
        learned = jnp.einsum("hr,hnr->hn", self.rows[:, 0], self.columns[:, : z.shape[1]])[None]
        if self.architecture.synthesizer.dot_product:
            return learned + super().first_scores(z)
        return learned.repeat(len(z), 0)
