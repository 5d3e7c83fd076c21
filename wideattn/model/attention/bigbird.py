"""Neighbouring, global and random blocks (Zaheer et al., arXiv 2007.14062)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from wideattn.model.architecture import Architecture
from wideattn.model.attention import windows
from wideattn.model.attention.base import Buffer, Heads
from wideattn.model.attention.softmax import Softmax
from wideattn.model.execution import Context

# The first two. The paper's last block would mostly be padding here.
GLOBAL_BLOCKS = 2


class BigBird(Softmax):
    can_be_causal = False

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        blocks, wanted = windows.count(config.longest, config.bigbird.block), config.bigbird.random
        own, other = jnp.arange(blocks)[:, None], jnp.arange(blocks + wanted)
        unseen = (abs(own - other) > 1) & (other >= GLOBAL_BLOCKS)
        # Blocks past the end are empty, and are drawn only when too few unseen ones are left.
        draws = jax.random.uniform(rngs.params(), (config.heads, blocks, blocks + wanted))
        priority = jnp.where(other >= blocks, -1, jnp.where(unseen, draws, -2))
        self.random_blocks = Buffer(jax.lax.top_k(priority, wanted)[1], axes=("heads", None, None))

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        config, n, size = self.architecture, q.shape[2], self.architecture.bigbird.block
        valid, first = context.valid, min(GLOBAL_BLOCKS * size, n)
        own = windows.own_block(k, v, valid.at[:, :first].set(False), size)  # no key counts twice
        random = self.random_blocks[...][:, : windows.count(n, size)]
        groups = [
            windows.at_positions(k, v, valid, np.arange(first)),
            *(windows.shifted(own, by) for by in (-1, 0, 1)),
            *(windows.gathered(own, random[..., index]) for index in range(config.bigbird.random)),
        ]
        out = windows.attend(q, size, groups, context.noise.at(0), config.attention_dropout)
        everything = [windows.own_block(k, v, valid, n)]
        seeing_all = windows.attend(
            q[:, :, :first], first, everything, context.noise.at(1), config.attention_dropout
        )
        return out.at[:, :, :first].set(seeing_all)
