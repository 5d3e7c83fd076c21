"""This machine as a device, from a profile of a few models."""

import math

import numpy as np
import pandas as pd
import psutil
from jaxtyping import Float
from scipy import optimize

from wideattn.config.sweep import expand
from wideattn.profiling import calls, hardware, latency
from wideattn.results.law.losses import Recipe
from wideattn.scaling.devices import Device
from wideattn.scaling.recipes import study_for

LARGEST = 1e8
"""Parameters. So many fill a processor's caches, so that more take time in proportion."""
_DEEPEST, _SHORT_CONTEXT = 24, 32
_REPEATS, _SECONDS = 1000, 6  # within one second, a shared machine's speed can be a third off


def profiled(shapes: pd.DataFrame, near: pd.Series, recipe: Recipe, context: int) -> Device:
    """The costs of a layer, a weight and the cache, for models of about the size of `near`."""
    timed = to_time(shapes, near, context)
    seconds, programs = token_seconds(timed, recipe)
    return fitted(timed, seconds, recipe, programs)


def to_time(shapes: pd.DataFrame, near: pd.Series, context: int) -> pd.DataFrame:
    """A deeper and a wider shape, each with the `context` and with a short one."""
    distance = abs(np.log(shapes.parameters / min(near.parameters, LARGEST)))
    by_depth = shapes.loc[distance.groupby(shapes.layers).idxmin()].set_index("layers", drop=False)
    deep = min(max(2 * near.layers, 4), _DEEPEST)
    pair = by_depth.reindex([deep, deep // 4], method="nearest")
    contexts = dict.fromkeys([context, min(context, _SHORT_CONTEXT)])
    return pd.concat([pair.assign(context=each) for each in contexts], ignore_index=True)


def fitted(
    timed: pd.DataFrame,
    seconds: Float[np.ndarray, " shapes"],
    recipe: Recipe,
    programs: calls.Programs,
) -> Device:
    stats = programs.layout.device.memory_stats() or {}
    memory = stats.get("bytes_limit", psutil.virtual_memory().total)
    item_size = np.dtype(programs.architecture.dtype).itemsize
    device = Device(hardware.here(), memory, math.inf, 0, 0, 0, "from a profile", item_size)
    rows = device.serving(timed, recipe.proportions, timed.context)
    costs = np.column_stack([item_size * rows.parameters, 1e6 * rows.cache_mb, rows.layers])
    weight, cache, layer = optimize.nnls(costs / seconds[:, None], np.ones(len(rows)))[0]
    return device._replace(weight_seconds=weight, cache_seconds=cache, layer_seconds=layer)


def token_seconds(
    shapes: pd.DataFrame, recipe: Recipe
) -> tuple[Float[np.ndarray, " shapes"], calls.Programs]:
    """Each row's median time, as `wideattn profile` takes it, and the programs of the last."""
    timed, tokens = [], []
    for row in shapes.itertuples():
        case = calls.Case(expand(study_for(row, recipe))[0], "decode", 1, row.context, fast=False)
        programs = case.programs()
        timed.append(calls.prepared(case, programs))
        tokens.append(calls.tokens_a_call(programs.architecture))
    times = latency.interleaved("Timing a token on this machine", timed, _REPEATS, _SECONDS)
    return np.median(times, axis=1) / tokens / 1e3, programs
