"""Softmax attention a tile at a time, so that scores stay in cache and are never all held.

The gradient recomputes each tile from the rows' saved log-sums, as FlashAttention does.
"""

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
    tile: int
    """Scores computed at a time, or one head's if those are more."""


class _Head(NamedTuple):
    q: Float[Array, "n head_dim"]
    k: Float[Array, "n head_dim"]
    v: Float[Array, "n head_dim"]
    valid: Bool[Array, " n"]
    noise: Noise


def attend(
    options: Options, q: Heads, k: Heads, v: Heads, valid: Bool[Array, "batch n"], noise: Noise
) -> Heads:
    batch, heads, n, _ = q.shape
    each = _Head(q, k, v, jnp.broadcast_to(valid[:, None], (batch, heads, n)), noise)
    flat = jax.tree.map(lambda x: x.reshape(batch * heads, *x.shape[2:]), each)
    return _attend(options, flat).reshape(v.shape)


def _in_tiles(options: Options, function: Callable[..., Any], heads: _Head, *more: Array) -> Any:
    count, n, _ = heads.q.shape
    most = min(max(options.tile // n**2, 1), count)
    group = max(size for size in range(1, most + 1) if count % size == 0)
    if group == count:
        return jax.vmap(function)(heads, *more)
    # A batch of one would be a batched product, which is slower on a CPU.
    return jax.lax.map(
        lambda x: function(*x), (heads, *more), batch_size=group if group > 1 else None
    )


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _scores(options: Options, head: _Head) -> Float[Array, "n n"]:
    allowed = head.valid & jnp.tri(len(head.q), dtype=bool) if options.causal else head.valid
    return _product(head.q, head.k.T) + jnp.where(allowed, 0, MASKED)


def _forward(options: Options, heads: _Head) -> tuple[Array, tuple[_Head, Array, Array]]:
    def one(head: _Head) -> tuple[Array, Array]:
        scores = _scores(options, head)
        peak = scores.max(-1, keepdims=True)
        weights = jnp.exp(scores - peak)
        total = weights.sum(-1, keepdims=True)
        kept = head.noise.drop(weights, options.dropout).astype(head.v.dtype)
        return (_product(kept, head.v) / total).astype(head.v.dtype), peak + jnp.log(total)

    out, log_sums = _in_tiles(options, one, heads)
    return out, (heads, out, log_sums)


def _backward(options: Options, saved: tuple[_Head, Array, Array], d_out: Array) -> tuple[_Head]:
    heads, out, log_sums = saved
    dtype = out.dtype

    def one(head: _Head, log_sum: Array, d_out: Array, mean: Array, qT: Array, dT: Array) -> Any:
        weights = jnp.exp(_scores(options, head) - log_sum)
        d_weights = head.noise.drop(_product(d_out, head.v.T), options.dropout)
        d_scores = (weights * (d_weights - mean)).astype(dtype)
        kept = head.noise.drop(weights, options.dropout).astype(dtype)
        return d_scores @ head.k, qT @ d_scores, dT @ kept

    # Transposing the narrow operands beforehand spares transposing n x n ones.
    mean = (out * d_out).sum(-1, jnp.float32, keepdims=True)
    dq, dkT, dvT = _in_tiles(options, one, heads, log_sums, d_out, mean, heads.q.mT, d_out.mT)
    no_gradient: Any = None
    return (_Head(dq, dkT.mT, dvT.mT, no_gradient, no_gradient),)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(options: Options, heads: _Head) -> Float[Array, "all_heads n head_dim"]:
    return _forward(options, heads)[0]


_attend.defvjp(_forward, _backward)
