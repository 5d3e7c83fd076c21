"""Attention within blocks that do not overlap: Long Range Arena's baseline (arXiv 2011.04006)."""

from dataclasses import replace

import numpy as np

from wideattn.model.attention import windows
from wideattn.model.attention.base import Heads, Row, Stream
from wideattn.model.attention.softmax import Softmax
from wideattn.model.execution import Context


class Local(Softmax):
    first_row_is_softmax = has_cache = False

    def attend(self, q: Heads, k: Heads, v: Heads, context: Context) -> Heads:
        config, size = self.architecture, self.architecture.local.block
        own = windows.own_block(k, v, context.valid, size)
        own = own.only(np.tri(size, dtype=bool)) if config.causal else own
        return windows.attend(q, size, [own], context.noise, config.attention_dropout)

    def first_row(self, z: Stream, context: Context) -> Row:
        size = self.architecture.local.block
        return super().first_row(z[:, :size], replace(context, valid=context.valid[:, :size]))
