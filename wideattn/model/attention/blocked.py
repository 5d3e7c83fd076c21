"""Softmax attention a tile at a time, so that scores stay in cache and memory is linear in length.

As in FlashAttention, a row's softmax is built up over its tiles, and the gradient recomputes each
tile from the rows' saved log-sums.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from wideattn.model.attention.base import MASKED, Heads
from wideattn.model.dropout import Noise


class Options(NamedTuple):
    causal: bool
    dropout: float
    side: int
    """The most queries, and the most keys, in a tile."""
    scores: int
    """Computed at a time. The tiles of several heads are taken together if they are smaller."""


class _Head(NamedTuple):
    """Its positions are split into equal blocks. A tile is a block of queries and one of keys."""

    q: Float[Array, "blocks side head_dim"]
    k: Float[Array, "blocks side head_dim"]
    v: Float[Array, "blocks side head_dim"]
    valid: Bool[Array, "blocks side"]
    noise: Noise


def attend(
    options: Options, q: Heads, k: Heads, v: Heads, valid: Bool[Array, "batch n"], noise: Noise
) -> Heads:
    batch, heads, n, _ = q.shape
    blocks = math.ceil(n / options.side)
    side = math.ceil(n / blocks)

    def in_blocks(x: Array) -> Array:
        widths = [(0, 0)] * x.ndim
        widths[2] = 0, blocks * side - n
        return jnp.pad(x, widths).reshape(batch * heads, blocks, side, *x.shape[3:])

    valid = jnp.broadcast_to(valid[:, None], (batch, heads, n))
    q, k, v, valid = map(in_blocks, (q, k, v, valid))
    each = _Head(q, k, v, valid, jax.tree.map(jnp.ravel, noise))
    return _attend(options, each).reshape(batch, heads, blocks * side, -1)[:, :, :n]


def _by_head(options: Options, function: Callable[..., Any], heads: _Head, *more: Array) -> Any:
    count, _, side, _ = heads.q.shape
    most = min(max(options.scores // side**2, 1), count)
    group = max(size for size in range(1, most + 1) if count % size == 0)
    if group == count:
        return jax.vmap(function)(heads, *more)
    # A batch of one would be a batched product, which is slower on a CPU.
    return jax.lax.map(
        lambda x: function(*x), (heads, *more), batch_size=group if group > 1 else None
    )


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _tile(options: Options, head: _Head, i: Any, j: Any) -> tuple[Float[Array, "side side"], Noise]:
    """The scores of query block i on key block j, and the noise that drops their weights."""
    side = head.q.shape[1]
    queries, keys = i * side + jnp.arange(side), j * side + jnp.arange(side)
    allowed = head.valid[j]
    if options.causal:
        allowed &= keys <= queries[:, None]
    scores = _product(head.q[i], head.k[j].T) + jnp.where(allowed, 0, MASKED)
    return scores, head.noise.along(queries).along(keys)


def _seen_blocks(options: Options, head: _Head, i: Any) -> Any:
    """How many key blocks query block i looks at. A causal mask hides all that follow it."""
    return i + 1 if options.causal else len(head.k)


def _forward_head(options: Options, head: _Head) -> tuple[Array, Array]:
    blocks, side, size = head.v.shape

    def weigh(i: Any, j: Any, earlier_peak: Any) -> tuple[Array, Array, Array]:
        scores, noise = _tile(options, head, i, j)
        peak = jnp.maximum(scores.max(-1, keepdims=True), earlier_peak)
        weights = jnp.exp(scores - peak)
        kept = noise.drop(weights, options.dropout).astype(head.v.dtype)
        return peak, weights.sum(-1, keepdims=True), _product(kept, head.v[j])

    def query_block(i: Any) -> tuple[Array, Array]:
        def add(j: Array, sums: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            peak, total, out = weigh(i, j, sums[0])
            shrink = jnp.exp(sums[0] - peak)
            return peak, total + shrink * sums[1], out + shrink * sums[2]

        if blocks == 1:
            peak, total, out = weigh(0, 0, MASKED)
        else:
            nothing = jnp.full((side, 1), MASKED), jnp.zeros((side, 1)), jnp.zeros((side, size))
            peak, total, out = jax.lax.fori_loop(0, _seen_blocks(options, head, i), add, nothing)
        return (out / total).astype(head.v.dtype), peak + jnp.log(total)

    if blocks == 1:
        return jax.tree.map(lambda x: x[None], query_block(0))
    return jax.lax.map(query_block, jnp.arange(blocks))


def _backward_head(
    options: Options, head: _Head, log_sums: Array, mean: Array, d_out: Array, qT: Array, dT: Array
) -> tuple[Array, ...]:
    """The gradient of q, and those of k and v with each block transposed."""
    blocks, dtype = len(head.q), head.q.dtype

    def of_tile(i: Any, j: Any) -> tuple[Array, Array, Array]:
        scores, noise = _tile(options, head, i, j)
        weights = jnp.exp(scores - log_sums[i])
        d_weights = noise.drop(_product(d_out[i], head.v[j].T), options.dropout)
        d_scores = (weights * (d_weights - mean[i])).astype(dtype)
        kept = noise.drop(weights, options.dropout).astype(dtype)
        return _product(d_scores, head.k[j]), _product(qT[i], d_scores), _product(dT[i], kept)

    def add_query_block(i: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        def add(j: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            dq, dkT, dvT = of_tile(i, j)
            return sums[0].at[i].add(dq), sums[1].at[j].add(dkT), sums[2].at[j].add(dvT)

        return jax.lax.fori_loop(0, _seen_blocks(options, head, i), add, sums)

    if blocks == 1:
        return tuple(x[None].astype(dtype) for x in of_tile(0, 0))
    zeros = tuple(jnp.zeros(x.shape, jnp.float32) for x in (head.q, qT, dT))
    return tuple(x.astype(dtype) for x in jax.lax.fori_loop(0, blocks, add_query_block, zeros))


def _forward(options: Options, heads: _Head) -> tuple[Array, tuple[_Head, Array, Array]]:
    out, log_sums = _by_head(options, partial(_forward_head, options), heads)
    return out, (heads, out, log_sums)


def _backward(options: Options, saved: tuple[_Head, Array, Array], d_out: Array) -> tuple[_Head]:
    heads, out, log_sums = saved
    mean = (out * d_out).sum(-1, jnp.float32, keepdims=True)
    # Transposing the narrow operands beforehand spares transposing the tiles.
    inputs = heads, log_sums, mean, d_out, heads.q.mT, d_out.mT
    dq, dkT, dvT = _by_head(options, partial(_backward_head, options), *inputs)
    no_gradient: Any = None
    return (_Head(dq, dkT.mT, dvT.mT, no_gradient, no_gradient),)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(options: Options, heads: _Head) -> Float[Array, "all_heads blocks side head_dim"]:
    return _forward(options, heads)[0]


_attend.defvjp(_forward, _backward)
