"""The choice of a softmax attention kernel, which runs on each device's own examples and heads."""

from functools import partial

import jax.numpy as jnp

from wideattn.errors import UserError
from wideattn.model.architecture import Architecture
from wideattn.model.attention import blocked, fused
from wideattn.model.attention.base import Heads
from wideattn.model.context import Context
from wideattn.model.execution import Execution

# A tile's side, and the scores computed at a time: about what a CPU core's cache holds, or enough
# to fill an accelerator.
_CPU_TILES, _ACCELERATOR_TILES = (512, 2**18), (2048, 2**26)
_FUSED = {"gpu": "cudnn", "tpu": "splash"}


def chosen(config: Architecture, asked: str, platform: str, capability: float | None = None) -> str:
    """What `model.kernel` comes to. `capability` is an NVIDIA GPU's, if one is at hand."""
    if asked == "blocked":
        return "blocked"
    if asked == "auto":
        kernel = _FUSED.get(platform)
        if kernel and not _obstacle(kernel, config, platform, capability):
            return kernel
        return "blocked"
    obstacle = _obstacle(asked, config, platform, capability)
    if not obstacle and config.attention_dropout:
        obstacle = "has no dropout; set model.attention_dropout = 0"
    if obstacle:
        raise UserError(f'model.kernel = "{asked}" {obstacle}. "auto" takes what can run.')
    return asked


def _obstacle(
    kernel: str, config: Architecture, platform: str, capability: float | None
) -> str | None:
    if kernel != _FUSED.get(platform):
        return f"does not run on a {platform.upper()}"
    if config.attention != "softmax":
        return f"is for softmax attention, not {config.attention}"
    if kernel == "cudnn":
        if config.dtype != "bfloat16" or config.head_dim % 8 or config.head_dim > 128:
            return "needs bfloat16, and a model.head_dim of up to 128 that is a multiple of 8"
        if capability is not None and capability < 8:
            return "needs an NVIDIA GPU of compute capability 8.0 or more"
    return None


def used(config: Architecture, execution: Execution, training: bool) -> str:
    """The kernel that a program really holds: "none" if no layer scores every pair."""
    config = config.in_training if training else config
    if config.attention not in ("softmax", "synthesizer") or config.full_layers == 0:
        return "none"
    return "blocked" if training and config.attention_dropout else execution.kernel


def softmax_attention(
    q: Heads, k: Heads, v: Heads, context: Context, config: Architecture
) -> Heads:
    """`q` is already scaled."""
    kernel, platform = context.execution.kernel, context.execution.platform
    heads = ("batch", "heads")
    inputs = [heads, heads, heads, ("batch",)]
    if kernel == "blocked" or context.noise.drops(config.attention_dropout):
        tiles = _CPU_TILES if platform == "cpu" else _ACCELERATOR_TILES
        options = blocked.Options(config.causal, config.attention_dropout, *tiles)
        sharded = context.layout.on_shards(
            partial(blocked.attend, options), [*inputs, heads], heads
        )
        return sharded(q, k, v, context.valid, context.noise.along(jnp.arange(q.shape[1])))
    # Off its own platform a kernel's stand-in runs, which only tests ask for.
    native = kernel == _FUSED.get(platform)
    attend = partial(getattr(fused, kernel), causal=config.causal, native=native)
    return context.layout.on_shards(attend, inputs, heads)(q, k, v, context.valid)
