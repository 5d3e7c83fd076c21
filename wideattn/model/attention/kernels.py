"""The choice of a softmax attention kernel, which runs on each device's own examples and heads."""

from functools import partial

import jax.numpy as jnp

from wideattn.errors import UserError
from wideattn.model.architecture import Architecture
from wideattn.model.attention import blocked, fused
from wideattn.model.attention.base import Heads
from wideattn.model.context import Context

# Scores computed at a time: about what a CPU core's cache holds, or enough to fill an accelerator.
_CPU_TILE, _ACCELERATOR_TILE = 2**18, 2**26
_FUSED = {"gpu": "cudnn", "tpu": "splash"}


def chosen(a: Architecture, capability: float | None = None) -> str:
    """What `model.kernel` comes to. `capability` is an NVIDIA GPU's, if one is at hand."""
    if a.kernel == "blocked":
        return "blocked"
    if a.kernel == "auto":
        kernel = _FUSED.get(a.platform)
        return kernel if kernel and not _obstacle(kernel, a, capability) else "blocked"
    dropout = "has no dropout; set model.attention_dropout = 0" if a.attention_dropout else None
    if obstacle := _obstacle(a.kernel, a, capability) or dropout:
        raise UserError(f'model.kernel = "{a.kernel}" {obstacle}. "auto" takes what can run.')
    return a.kernel


def _obstacle(kernel: str, a: Architecture, capability: float | None) -> str | None:
    if kernel != _FUSED.get(a.platform):
        return f"does not run on a {a.platform.upper()}"
    if a.attention != "softmax":
        return f"is for softmax attention, not {a.attention}"
    if kernel == "cudnn" and (a.dtype != "bfloat16" or a.head_dim % 8 or a.head_dim > 128):
        return "needs bfloat16, and a model.head_dim of up to 128 that is a multiple of 8"
    if kernel == "cudnn" and capability is not None and capability < 8:
        return "needs an NVIDIA GPU of compute capability 8.0 or more"
    return None


def used(a: Architecture, training: bool) -> str:
    """The kernel that a program really holds: "none" if no layer scores every pair."""
    if a.attention not in ("softmax", "synthesizer") or a.full_layers == 0:
        return "none"
    return _able(a, training and a.attention_dropout > 0)


def _able(a: Architecture, dropout: bool) -> str:
    return a.kernel if a.kernel in _FUSED.values() and not dropout else "blocked"


def softmax_attention(q: Heads, k: Heads, v: Heads, context: Context, a: Architecture) -> Heads:
    """`q` is already scaled."""
    heads, kernel = ("batch", "heads"), _able(a, context.noise.drops(a.attention_dropout))
    inputs = [heads, heads, heads, ("batch",)]
    if kernel == "blocked":
        tile = _CPU_TILE if a.platform == "cpu" else _ACCELERATOR_TILE
        attend = partial(blocked.attend, blocked.Options(a.causal, a.attention_dropout, tile))
        sharded = context.layout.on_shards(attend, [*inputs, heads], heads)
        return sharded(q, k, v, context.valid, context.noise.along(jnp.arange(q.shape[1])))
    # Off its own platform a kernel's stand-in runs, which only tests ask for.
    native, function = kernel == _FUSED.get(a.platform), getattr(fused, kernel)
    attend = partial(function, causal=a.causal, native=native)
    return context.layout.on_shards(attend, inputs, heads)(q, k, v, context.valid)
