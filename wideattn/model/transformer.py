"""The whole model: embedding, a stack of blocks, pooling and a classifier."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from wideattn.errors import UserError
from wideattn.model import tables
from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Row, Stream
from wideattn.model.block import Block
from wideattn.model.context import Context, Layout
from wideattn.model.dropout import Noise, Site
from wideattn.model.embedding import Embedding
from wideattn.model.layers import Dense, LayerNorm
from wideattn.model.tables import Tables

_NO_NOISE, _AS_IS = Noise(), Layout()


class Transformer(nnx.Module):
    def __init__(self, a: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = a
        self.embedding = Embedding(a, rngs)
        # One Block whose arrays have a leading layer axis: compile time ignores depth.
        keys = jax.random.split(rngs.params(), a.layers)
        self.blocks = nnx.vmap(lambda key: Block(a, nnx.Rngs(key)))(keys)
        self.final_norm = LayerNorm(a.width)
        sizes, by_fan_in = a.classifier_sizes, a.completep
        if a.has_cls:
            self.hidden = Dense(sizes[0], sizes[1], ("width", None), rngs, by_fan_in)
        if a.inputs == 2:
            self.narrow = Dense(sizes[1], sizes[2], (None, None), rngs, by_fan_in)
        self.logits = Dense(sizes[-2], sizes[-1], (None, None), rngs)
        if a.completep:  # the last matrix keeps its size and its rate, and its input is scaled
            drawn = jax.random.normal(rngs.params(), sizes[-2:]) * a.base_width**-0.5
            self.logits.kernel = nnx.Param(drawn, axes=(None, None))

    def __call__(
        self,
        tokens: Int[Array, "batch *pair length"],
        noise: Noise = _NO_NOISE,
        layout: Layout = _AS_IS,
        kept: Tables | None = None,
    ) -> Float[Array, "batch *length classes"]:
        """Token 0 is padding, on the right. Without `noise`, dropout is off."""
        tokens, a = jnp.asarray(tokens), self.architecture
        pair = (2,) if a.inputs == 2 else ()
        if tokens.ndim < 2 or tokens.shape[1:-1] != pair or tokens.shape[-1] > a.length:
            raise UserError(
                f"Tokens must be [batch, {'2, ' * len(pair)}n] with n <= data.length = {a.length}, "
                f"not {tokens.shape}."
            )
        if pair:
            noise = jax.tree.map(jnp.ravel, noise.along(jnp.arange(2)))
        rows = tokens.reshape(len(tokens) * a.inputs, tokens.shape[-1])
        x = self.encode(rows, noise, layout, kept)
        return self.classify(x.reshape(len(tokens), -1) if pair else x)

    def classify(self, x: Float[Array, "... features"]) -> Float[Array, "... classes"]:
        a = self.architecture
        x = jax.nn.relu(self.hidden(x)) if a.has_cls else x
        x = jax.nn.relu(self.narrow(x)) if a.inputs == 2 else x
        return self.logits(x * (a.base_width / x.shape[-1]) if a.completep else x).astype(
            jnp.float32
        )

    def encode(
        self, tokens: Int[Array, "batch length"], noise: Noise, layout: Layout, kept: Tables | None
    ) -> Float[Array, "batch *length width"]:
        a = self.architecture
        ids, context = self.begin(tokens, noise, layout)
        if a.reads_one_row:
            return self.final_norm(self._first_row(ids, context, kept))[:, 0]
        x = self._stream(ids, context, len(a.order))
        x = self.final_norm(x[:, 0] if a.pool == "cls" else x)
        if a.pool == "mean":
            return x.mean(1, jnp.float32, where=context.valid[..., None]).astype(x.dtype)
        return x

    def begin(
        self, tokens: Int[Array, "batch length"], noise: Noise = _NO_NOISE, layout: Layout = _AS_IS
    ) -> tuple[Int[Array, "batch n"], Context]:
        ids = self.embedding.ids(tokens)
        return ids, Context((ids != 0) | (jnp.arange(ids.shape[1]) == 0), noise, layout)

    def tables_to_keep(self) -> Tables | None:
        """For `kept`, while the weights stay as they are, if that makes inference faster."""
        a = self.architecture
        if tables.worth_keeping(a):
            return tables.build(self.embedding, self.block(0), a.longest)
        return None

    def stream(self, tokens: Int[Array, "batch length"]) -> Stream:
        """Every position after the last block, CLS first."""
        return self._stream(*self.begin(tokens), len(self.architecture.order))

    def block(self, index: int | Int[Array, ""]) -> Block:
        graph, stacked = nnx.split(self.blocks)
        return nnx.merge(graph, jax.tree.map(lambda weight: weight[index], stacked))

    def _stream(self, ids: Int[Array, "batch n"], context: Context, count: int) -> Stream:
        """Every position, after the first `count` applications of a block."""
        a = self.architecture
        noise = context.noise.at(-1).at(Site.EMBEDDING)  # "layer -1": before the first block
        x = context.layout.constrain(noise.drop(self.embedding(ids), a.dropout), "batch")
        if count == 0:
            return x
        (graph, stacked), order = nnx.split(self.blocks), np.array(a.order[:count])
        whole, looped = order.tolist() == list(range(a.layers)), len(a.order) > a.layers

        # A part of the stack is a copy. Indexing in the loop spares that, but its gradient is
        # as large as the whole stack at every layer, so it suits only inference.
        indexed = not whole and context.noise.keys is None
        part = order if looped else slice(count)
        in_turn = None if indexed else jax.tree.map(lambda weight: weight[part], stacked)

        def apply(layer: Any, carry: tuple[Stream, Context]) -> tuple[Stream, Context]:
            (application, index, weights), (x, context) = layer, carry
            block = self.block(index) if indexed else nnx.merge(graph, weights)
            return block(x, context.at(application)), context

        step = jax.checkpoint(apply, prevent_cse=False) if a.remat else apply
        layers = jnp.arange(count), jnp.asarray(order), in_turn
        return context.layout.through_layers(step, layers, (x, context))[0]

    def _first_row(self, ids: Int[Array, "batch n"], context: Context, kept: Tables | None) -> Row:
        """The fast readout: the classifier reads only row 0 of the last block."""
        a, last = self.architecture, self.architecture.full_layers
        block, (batch, n) = self.block(a.order[-1]), ids.shape
        if kept or tables.pays(a, batch, n, context.noise.drops(a.dropout)):
            built = kept or tables.build(self.embedding, block, n)
            return tables.first_row(built, self.embedding, block, ids, context.at(last))
        return block.first_row(self._stream(ids, context, last), context.at(last))
