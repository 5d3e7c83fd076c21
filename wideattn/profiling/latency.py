"""Timing several programs against each other."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from wideattn.console import progress
from wideattn.parallel import hosts
from wideattn.training import stopping

_FEWEST_ROUNDS = 3


def interleaved(
    title: str, calls: Sequence[Callable[[], Any]], repeats: int, seconds: float
) -> Float[np.ndarray, "calls rounds"]:
    """Milliseconds a call. Each round times every call once, so that drift hits all alike."""
    rounds: list[np.ndarray] = []
    order = np.random.default_rng(0)
    with progress(title, repeats) as update:
        for call in calls:  # the first call pays for loading and allocation
            jax.block_until_ready(call())
        began = time.perf_counter()
        while len(rounds) < repeats:
            times = np.empty(len(calls))
            # Shuffled, since a call finds the caches as the one before left them.
            for index in order.permutation(len(calls)):
                start = time.perf_counter()
                jax.block_until_ready(calls[index]())
                times[index] = 1e3 * (time.perf_counter() - start)
            rounds.append(times)
            update(len(rounds))
            stopping.check_hosts()
            out_of_time = any(hosts.gather(time.perf_counter() - began > seconds))
            if len(rounds) >= _FEWEST_ROUNDS and out_of_time:
                break
    return np.stack(rounds, 1)


def summary(times: Float[np.ndarray, " rounds"]) -> dict[str, float]:
    low, median, high, tail = np.percentile(times, [25, 50, 75, 95]).round(4)
    return {
        "latency_ms": median,
        "latency_p25_ms": low,
        "latency_p75_ms": high,
        "latency_p95_ms": tail,
        "calls": len(times),
    }
