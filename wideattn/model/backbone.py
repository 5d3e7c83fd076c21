"""Tokens to features: the embedding, the stack of blocks, a final norm, and pooling."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from wideattn.model import blocks, tables
from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Row, Stream
from wideattn.model.dropout import NO_NOISE, Noise, Site
from wideattn.model.embedding import EMBEDDINGS, is_valid
from wideattn.model.execution import Context, Execution
from wideattn.model.tables import Tables

Tokens = Int[Array, "batch length"]
Ids = Int[Array, "batch n"]
"""The tokens, behind CLS if the model has it."""


class Backbone(nnx.Module):
    def __init__(self, config: Architecture, rngs: nnx.Rngs, execution: Execution) -> None:
        self.architecture, self.execution = config, execution
        self.embedding = EMBEDDINGS[config.embedding](config, rngs)
        # One Block whose arrays have a leading layer axis, which a loop or a pipeline goes along.
        block_type = blocks.type_of(config.block)
        keys = jax.random.split(rngs.params(), config.layers)
        self.blocks = nnx.vmap(lambda key: block_type(config, nnx.Rngs(key)))(keys)
        for path, weight in nnx.iter_graph(self.blocks) if config.zero_outputs else ():
            if path in (("attention", "output"), ("mlp_out", "kernel")):
                weight[...] *= 0
        norm = block_type.norm_type(config.width, config.norm_eps)
        self.final_norm: Callable[..., Array] = nnx.identity if block_type.ends_in_a_norm else norm

    def __call__(
        self, tokens: Tokens, noise: Noise = NO_NOISE, frozen: Tables | None = None
    ) -> Float[Array, "batch *length width"]:
        """A vector an example, or without pooling a vector a position."""
        if not self.architecture.reads_one_row:
            return self.pooled_and_each(tokens, noise)[0]
        ids, context = self.begin(tokens, noise)
        return self.final_norm(self._first_row(ids, context, frozen))[:, 0]

    def pooled_and_each(
        self, tokens: Tokens, noise: Noise = NO_NOISE
    ) -> tuple[Float[Array, "batch *length width"], Float[Array, "batch length width"]]:
        """What the head reads, and a vector for each token."""
        config = self.architecture
        ids, context = self.begin(tokens, noise)
        x, _ = self.layers(*_aligned(self.embed(ids, context), context))
        x = x[:, : ids.shape[1]]
        if config.pool == "cls":
            return self.final_norm(x[:, 0]), self.final_norm(x[:, 1:])
        x = self.final_norm(x)
        if config.pool == "mean":
            return x.mean(1, jnp.float32, where=context.valid[..., None]).astype(x.dtype), x[:, 1:]
        return x, x

    def begin(self, tokens: Tokens, noise: Noise = NO_NOISE) -> tuple[Ids, Context]:
        ids = self.embedding.ids(tokens)
        return ids, Context(is_valid(ids), noise, self.execution)

    def embed(self, ids: Ids, context: Context) -> Stream:
        noise = context.noise.at(-1)  # "layer -1": before the first block
        # Under FSDP a device looks up its own columns of the tables, which may be too large to
        # gather, and then trades them for its own examples.
        constrain = context.layout.constrain
        x = self.embedding(constrain(ids, "replicas"), noise.at(Site.WHOLE_TOKENS))
        x = constrain(constrain(x, "replicas", None, "width"), "batch")
        return noise.at(Site.EMBEDDING).drop(x, self.architecture.dropout)

    def layers(
        self,
        x: Stream,
        context: Context,
        depth: int | None = None,
        observe: Callable[[Stream], Any] | None = None,
    ) -> tuple[Stream, Any]:
        """The stream after `depth` blocks, by default all, and `observe` of each block's input."""

        def apply(block: Any, x: Stream, context: Context) -> tuple[Stream, Any]:
            return block(x, context), observe(x) if observe else None

        scan = jax.lax.scan if observe else context.layout.scan_layers  # may be a pipeline
        return self.over_blocks(apply, x, context, depth, scan=scan)

    def over_blocks(
        self,
        apply: Callable[[Any, Stream, Context], tuple[Stream, Any]],
        x: Stream,
        context: Context,
        depth: int | None = None,
        scan: Callable[..., Any] = jax.lax.scan,
    ) -> tuple[Stream, Any]:
        """The loop over layers. `apply(block, x, context)` gives x and an output, to be stacked."""
        config = self.architecture
        order = np.array(config.order[:depth], int)
        graph, stack = nnx.split(self.blocks)
        if order.tolist() == list(range(config.layers)):
            scanned = stack
        elif not context.noise.is_training:
            # A part of the stack is a copy. Indexing in the loop spares that, but its gradient
            # is as large as the whole stack at every layer, so it suits only inference.
            scanned = None
        else:
            part = order if len(config.order) > config.layers else slice(depth)
            scanned = jax.tree.map(lambda weight: weight[part], stack)

        def layer(carry: tuple[Stream, Context], own: Any) -> tuple[Any, Any]:
            (x, context), (position, index, weights) = carry, own
            block = self.block(index) if weights is None else nnx.merge(graph, weights)
            y, output = apply(block, x, context.at(position))
            return (y.astype(x.dtype), context), output

        remat, unroll = self.execution.remat, self.execution.unroll
        # Outside a loop, the compiler would merge what is recomputed with the forward pass.
        step = jax.checkpoint(layer, prevent_cse=unroll) if remat else layer
        layers = jnp.arange(len(order)), jnp.asarray(order), scanned
        (x, _), outputs = scan(step, (x, context), layers, unroll=unroll)
        return x, outputs

    def block(self, index: int | Int[Array, ""]) -> Any:
        graph, stack = nnx.split(self.blocks)
        return nnx.merge(graph, jax.tree.map(lambda weight: weight[index], stack))

    def frozen_tables(self) -> Tables | None:
        """The tables of weights that will not change, if they make inference faster."""
        if tables.worth_freezing(self.architecture):
            return tables.build(self.embedding, self.block(0), self.architecture.longest)
        return None

    def _first_row(self, ids: Ids, context: Context, frozen: Tables | None) -> Row:
        """The fast readout: CLS pooling reads only row 0 of the last block."""
        config, (batch, n) = self.architecture, ids.shape
        last, depth = self.block(config.order[-1]), config.full_layers
        dropout = context.noise.drops(config.drops_embeddings)
        if frozen or tables.are_cheaper(config, batch, n, dropout):
            built = frozen or tables.build(self.embedding, last, n)
            return tables.first_row(built, self.embedding, last, ids, context.at(depth))
        x, context = _aligned(self.embed(ids, context), context)
        if depth:
            x, _ = self.layers(x, context, depth)
        return last.first_row(x, context.at(depth)).astype(x.dtype)


def _aligned(x: Stream, context: Context) -> tuple[Stream, Context]:
    """The stream with more padding, up to a length that the device's kernels take as it is."""
    extra = -x.shape[1] % context.execution.length_multiple
    if not extra:
        return x, context
    valid = jnp.pad(context.valid, ((0, 0), (0, extra)))
    return jnp.pad(x, ((0, 0), (0, extra), (0, 0))), replace(context, valid=valid)
