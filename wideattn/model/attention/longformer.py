"""A sliding window, with CLS as the one global token (Beltagy et al., arXiv 2004.05150)."""

import numpy as np
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.attention import windows
from wideattn.model.attention.base import Heads, Stream, head_projection
from wideattn.model.attention.softmax import Softmax
from wideattn.model.execution import Context


class Longformer(Softmax):
    can_be_causal = False

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.global_query = head_projection(config, rngs)
        self.global_key = head_projection(config, rngs, config.key_heads)
        self.global_value = head_projection(config, rngs, config.key_heads)

    def of_first_row(self, name: str) -> nnx.Param:
        return getattr(self, f"global_{name}")

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        """Attention in blocks of half a window, each with a triangle of both neighbours."""
        config = self.architecture
        size = min(config.longformer.window // 2, config.longest)
        own = windows.own_block(k, v, context.valid.at[:, 0].set(False), size)
        groups = [
            windows.at_positions(k, v, context.valid, np.array([0])),
            windows.shifted(own, -1).only(np.tri(size, dtype=bool).T),
            own,
            windows.shifted(own, 1).only(np.tri(size, dtype=bool)),
        ]
        return windows.attend(q, size, groups, context.noise, config.attention_dropout)

    def __call__(self, z: Stream, context: Context) -> Stream:
        """CLS sees all, through projections of its own."""
        return super().__call__(z, context).at[:, :1].set(self.first_row(z, context))
