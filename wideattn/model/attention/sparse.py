"""The Sparse Transformer's fixed pattern, in both directions (Child et al., arXiv 1904.10509)."""

import numpy as np
from jaxtyping import Int

from wideattn.model.architecture import Architecture
from wideattn.model.attention import windows
from wideattn.model.attention.base import Heads, Stream
from wideattn.model.attention.softmax import Softmax
from wideattn.model.execution import Context


def _summaries(config: Architecture, n: int) -> Int[np.ndarray, " keys"]:
    """CLS, and the last few positions of every block."""
    position = np.arange(n)
    return position[
        (position == 0)
        | (position % config.sparse.block >= config.sparse.block - config.sparse.summary)
    ]


class Sparse(Softmax):
    can_be_causal = False

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        config, n, size = self.architecture, q.shape[2], self.architecture.sparse.block
        where = _summaries(config, n)
        elsewhere = where // size != np.arange(windows.count(n, size))[:, None, None]
        own = windows.own_block(k, v, context.valid, size)
        summaries = windows.at_positions(k, v, context.valid, where).only(elsewhere)
        return windows.attend(q, size, [own, summaries], context.noise, config.attention_dropout)

    def __call__(self, z: Stream, context: Context) -> Stream:
        """CLS sees all."""
        return super().__call__(z, context).at[:, :1].set(self.first_row(z, context))
