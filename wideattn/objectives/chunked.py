"""Losses over a large vocabulary, some rows at a time, so that the logits never exist whole."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from wideattn.model.execution import Execution
from wideattn.model.heads import Unembedding
from wideattn.objectives.base import cross_entropy

# Logits at a time: what a CPU's cache holds, or so many that an accelerator spends little on adding
# up the kernel's gradient, which every chunk does.
_ON_A_CPU, _ON_AN_ACCELERATOR = 2**21, 2**29
_FEWEST_ROWS = 128
_BY_POSITION = ("batch", "positions")

Logits = Float[Array, "rows classes"]


class Rows(NamedTuple):
    features: Float[Array, "*rows width"]
    targets: Int[Array, " *rows"]
    weights: Float[Array, " *rows"]
    """Of each row's loss. Padding has 0."""
    teacher: Float[Array, "*rows width"] | None = None
    """Another model's features. Its predictions through the same head then replace the targets."""


def most_rows(classes: int, platform: str) -> int:
    """The rows of logits that a device holds at a time."""
    return max((_ON_A_CPU if platform == "cpu" else _ON_AN_ACCELERATOR) // classes, _FEWEST_ROWS)


def total_loss(last: Unembedding, rows: Rows, smoothing: float, on: Execution) -> Float[Array, ""]:
    """The weighted sum of the losses of [batch, length] rows."""

    def of_a_device(last: Unembedding, own: Rows) -> Float[Array, "1 1"]:
        return _summed(smoothing, last, _in_chunks(own, last, on)).reshape(1, 1)

    return _on_each_device(of_a_device, last, rows, on).sum()


def scores(last: Unembedding, rows: Rows, on: Execution) -> Float[Array, "batch length 2"]:
    """Each row's loss, and whether its likeliest class is right, both times its weight."""

    def of_a_device(last: Unembedding, own: Rows) -> Float[Array, "batch length 2"]:
        def of_chunk(chunk: Rows) -> Float[Array, "rows 2"]:
            logits = last(chunk.features)
            if chunk.teacher is None:
                scores = cross_entropy(logits, chunk.targets), logits.argmax(-1) == chunk.targets
            else:
                theirs = last(chunk.teacher)
                scores = _divergence(theirs, logits)[0], logits.argmax(-1) == theirs.argmax(-1)
            return jnp.stack(scores, -1) * chunk.weights[:, None]

        each = jax.lax.map(of_chunk, _in_chunks(own, last, on))
        return each.reshape(-1, 2)[: own.targets.size].reshape(*own.targets.shape, 2)

    return _on_each_device(of_a_device, last, rows, on)[:, : rows.targets.shape[1]]


def _on_each_device(function: Any, last: Unembedding, rows: Rows, on: Execution) -> Array:
    """Every device takes the whole kernel and its own rows, so that no chunk communicates."""
    last = last._replace(kernel=last.kernel.astype(rows.features.dtype))
    extra = -rows.targets.shape[1] % on.layout.parts("positions")
    rows = jax.tree.map(lambda x: _padded(x, extra, axis=1), rows)
    return on.layout.on_shards(function, [(), _BY_POSITION], _BY_POSITION)(last, rows)


def _in_chunks(rows: Rows, last: Unembedding, on: Execution) -> Rows:
    """[batch, length] rows as [chunks, rows of a chunk]."""
    count = rows.targets.size
    chunks = math.ceil(count / most_rows(last.kernel.shape[1], on.platform))
    size = 8 * math.ceil(count / chunks / 8)

    def chunked(x: Array) -> Array:
        flat = _padded(x.reshape(count, *x.shape[2:]), chunks * size - count, axis=0)
        return flat.reshape(chunks, size, *x.shape[2:])

    return jax.tree.map(chunked, rows)


def _padded(x: Array, extra: int, axis: int) -> Array:
    return jnp.pad(x, [(0, extra if index == axis else 0) for index in range(x.ndim)])


def _divergence(theirs: Logits, ours: Logits) -> tuple[Float[Array, " rows"], Logits]:
    """Each row's KL from their prediction to ours, and its gradient."""
    theirs, ours = jax.nn.log_softmax(theirs), jax.nn.log_softmax(ours)
    return (jnp.exp(theirs) * (theirs - ours)).sum(1), jnp.exp(ours) - jnp.exp(theirs)


def _cross_entropy(
    smoothing: float, targets: Int[Array, " rows"], logits: Logits
) -> tuple[Float[Array, " rows"], Logits]:
    """JAX's own gradient scatters into a float32 array of the logits' size, and reads it twice."""
    wanted = optax.smooth_labels(jax.nn.one_hot(targets, logits.shape[1]), smoothing)
    log_sums = jax.nn.logsumexp(logits, 1)
    return cross_entropy(logits, targets, smoothing), jnp.exp(logits - log_sums[:, None]) - wanted


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _summed(smoothing: float, last: Unembedding, chunks: Rows) -> Float[Array, ""]:
    return _forward(smoothing, last, chunks)[0]


def _forward(smoothing: float, last: Unembedding, chunks: Rows) -> tuple[Array, Any]:
    """A chunk's gradient is taken while its logits are there, so that they are computed once."""

    def add(d_last: Unembedding, chunk: Rows) -> tuple[Any, Any]:
        logits, backward = jax.vjp(Unembedding.__call__, last, chunk.features)
        if chunk.teacher is None:
            losses, d_logits = _cross_entropy(smoothing, chunk.targets, logits)
        else:
            losses, d_logits = _divergence(last(chunk.teacher), logits)
        d_own, d_features = backward(d_logits * chunk.weights[:, None])
        loss = (losses * chunk.weights).sum()
        return jax.tree.map(jnp.add, d_last, d_own), (loss, d_features)

    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), last)
    d_last, by_chunk = jax.lax.scan(add, zeros, chunks)
    losses, d_features = by_chunk
    return losses.sum(), (jax.tree.map(lambda d, x: d.astype(x.dtype), d_last, last), d_features)


def _backward(smoothing: float, gradients: Any, d_total: Array) -> tuple[Unembedding, Rows]:
    d_last, d_features = jax.tree.map(lambda d: (d * d_total).astype(d.dtype), gradients)
    no_gradient: Any = None
    return d_last, Rows(d_features, no_gradient, no_gradient)


_summed.defvjp(_forward, _backward)
