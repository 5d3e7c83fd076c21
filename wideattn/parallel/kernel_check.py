"""An attention kernel against plain attention, on this host's own device."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float
from scipy.special import softmax

from wideattn.model.architecture import Architecture
from wideattn.model.attention import kernels
from wideattn.model.attention.base import Heads
from wideattn.model.execution import Context, Execution
from wideattn.parallel import hosts
from wideattn.system.console import warn

# Times the error of plain attention in bfloat16, since a kernel rounds in other places.
_MARGIN = 4
# The longest is odd, as CLS makes it, and spans several of a kernel's blocks.
_LENGTHS, _HEADS = (257, 130, 7, 1), 4

Stacked = Float[np.ndarray, "4 batch heads n head_dim"]
Valid = Bool[np.ndarray, "batch n"]


class Trial(NamedTuple):
    """All the settings that a kernel's program depends on, but for its sizes."""

    kernel: str
    platform: str
    dtype: str
    head_dim: int
    causal: bool
    group: int = 1
    """Heads that share their keys and values."""

    def architecture(self) -> Architecture:
        unused = ("layers", "heads", "vocabulary", "classes", "length", "classifier_dim")
        own = {"dtype": self.dtype, "head_dim": self.head_dim, "causal": self.causal}
        return Architecture.model_validate(dict.fromkeys(unused, 1) | own | {"pool": "mean"})


def checked(config: Architecture, execution: Execution, all_hosts: bool) -> Execution:
    """The execution, with the blocked kernel if a fused one fails here or on any of `all_hosts`."""
    if execution.kernel == "blocked":
        return execution
    sizes = config.head_dim, config.causal, min(config.queries_per_key, 2)
    trial = Trial(execution.kernel, execution.platform, config.dtype, *sizes)
    return execution if _passes(trial, all_hosts) else replace(execution, kernel="blocked")


@cache
def _passes(trial: Trial, all_hosts: bool) -> bool:
    """Hosts that share a mesh must run the same program, so one host's fault decides for all."""
    passed, finding = outcome(trial)
    own = None if passed else finding
    fault = next(filter(None, hosts.gather(own) if all_hosts else [own]), None)
    if fault:
        warn(
            f'the "{trial.kernel}" attention kernel {fault}. The slower "blocked" kernel runs '
            "in its place. `wideattn check-device` checks this machine."
        )
    return fault is None


def outcome(trial: Trial) -> tuple[bool, str]:
    """Whether the kernel is right, and what was found."""
    try:
        found, of_rounding = errors(trial)
    except Exception as failure:  # drivers and compilers raise errors of every type
        reason = str(failure).strip().partition("\n")[0]
        return False, f"failed with {type(failure).__name__}: {reason}"
    words = f"differs from plain attention by {found:.1e}, and bfloat16 alone by {of_rounding:.1e}"
    return found < _MARGIN * of_rounding, words


def errors(trial: Trial) -> tuple[float, float]:
    """The kernel's, and that of plain attention in bfloat16, on the same inputs.

    Each is the largest in the output and the gradients, as a share of its example's largest value.
    An accelerator multiplies float32 in fewer bits too, so both types are held to bfloat16's.
    """
    valid = np.arange(max(_LENGTHS)) < np.array(_LENGTHS)[:, None]
    rows, scale = valid[:, None, :, None], trial.head_dim**-0.5
    shape = (len(_LENGTHS), _HEADS, max(_LENGTHS), trial.head_dim)
    q, k, v, cotangent = np.random.default_rng(0).normal(size=(4, *shape))
    inputs = np.stack([q * scale, k, v, cotangent * rows]).astype(jnp.dtype(trial.dtype))

    found = _by_kernel(trial, inputs, valid)
    expected = _by_definition(inputs.astype(float), valid, trial, lambda x: x)
    rounded = _by_definition(inputs, valid, trial, lambda x: x.astype(jnp.bfloat16).astype(float))
    for results in (found, expected, rounded):
        results[0] *= rows  # a padding row may hold any finite output
        results[1] *= scale  # to the size of the other gradients

    def error(results: Stacked) -> float:
        within_example = (0, 2, 3, 4)
        differences = np.abs(results - expected).max(within_example)
        return float(np.max(differences / np.abs(expected).max(within_example)))

    return error(found), error(rounded)


def _by_kernel(trial: Trial, inputs: Stacked, valid: Valid) -> Stacked:
    """The output and the gradients of q, k and v, from those three and a cotangent."""
    config, execution = trial.architecture(), Execution(trial.platform, trial.kernel)

    def results(inputs: jax.Array, valid: jax.Array) -> jax.Array:
        def attend(q: Heads, k: Heads, v: Heads) -> Heads:
            k, v = k[:, :: trial.group], v[:, :: trial.group]
            return kernels.softmax_attention(q, k, v, Context(valid, execution=execution), config)

        q, k, v, cotangent = inputs
        _, pull_back = jax.vjp(attend, q, k, v)
        # Called again, since a kernel has another program for inference.
        return jnp.stack([attend(q, k, v), *pull_back(cotangent)])

    device = jax.sharding.SingleDeviceSharding(jax.local_devices(backend=trial.platform)[0])
    # Once compiled, it runs even while a caller traces `build_model`.
    program = jax.jit(results, in_shardings=device).lower(inputs, valid).compile()
    return np.array(program(inputs, valid), float)


def _by_definition(inputs: Stacked, valid: Valid, trial: Trial, kept: Callable) -> Stacked:
    """The same in NumPy, so that it owes nothing to the device. `kept` rounds each array."""
    q, k, v, cotangent = kept(inputs)
    k, v = (x[:, :: trial.group].repeat(trial.group, 1) for x in (k, v))
    allowed = valid[:, None, None]
    if trial.causal:
        allowed = allowed & np.tri(valid.shape[1], dtype=bool)
    weights = kept(softmax(np.where(allowed, kept(q @ k.mT), -np.inf), axis=-1))
    output = kept(weights @ v)
    d_weights = kept(cotangent @ v.mT)
    d_scores = kept(weights * (d_weights - (cotangent * output).sum(-1, keepdims=True)))
    found = np.stack([output, d_scores @ k, d_scores.mT @ q, weights.mT @ cotangent])
    for member in range(1, trial.group):  # a shared key's gradient is that of all its heads
        found[2:, :, :: trial.group] += found[2:, :, member :: trial.group]
        found[2:, :, member :: trial.group] = 0
    return kept(found)
