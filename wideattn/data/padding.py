"""How far a batch is padded. Each length is compiled, so there are only a few.

All but a task's own length are one short of a round number, which CLS then fills.
"""

import itertools
import math

import numpy as np
from jaxtyping import Int

_MOST_LENGTHS = 4
# A further length must spare a run this many positions, and this share of them, to pay for its
# compilation.
_FEWEST_SPARED, _LEAST_SHARE = 500_000, 0.05
_FEWEST_CPU_FLOPS = 1e12  # which a large model spares in fewer positions
_SHORT = (31, 63)


def for_training(
    longest: Int[np.ndarray, " batches"], limit: int, examples: int, cpu_flops: float = 0
) -> list[int]:
    """The lengths that training pads to, in rising order and ending in `limit`.

    `longest` has the longest input of some typical batches, and `examples` is how many a run sees.
    `cpu_flops` are those of a position, if a CPU trains it.
    """
    chosen, fewest = [limit], min(_FEWEST_SPARED, _FEWEST_CPU_FLOPS / max(cpu_flops, 1))
    candidates = [*range(7, min(limit, 255), 8), *range(255, limit, 128)]

    def positions(lengths: list[int]) -> float:
        rising = np.sort(lengths)
        return examples * rising[np.searchsorted(rising, np.minimum(longest, limit))].mean()

    while candidates and len(chosen) < _MOST_LENGTHS:
        best = min(candidates, key=lambda length: positions([*chosen, length]))
        spared = positions(chosen) - positions([*chosen, best])
        if spared < max(fewest, _LEAST_SHARE * positions(chosen)):
            break
        chosen.append(best)
    return sorted(chosen)


def for_inference(lengths: Int[np.ndarray, " examples"], limit: int) -> list[int]:
    """The lengths that inference pads to. They hardly depend on the inputs, so calls share them."""
    stride = 128 * math.ceil(limit / 128 / _MOST_LENGTHS)
    chosen = [*range(stride - 1, limit - stride // 8, stride), limit]
    for short in _SHORT:
        if 2 * short < limit and 4 * np.count_nonzero(lengths <= short) >= 3 * len(lengths):
            return [short, *chosen]
    return chosen


def closely(limit: int) -> list[int]:
    """Lengths of which each is about 1.4 times the last, for inference that outlasts compiling."""
    rising = (8 * round(1.4**power) - 1 for power in itertools.count())
    return sorted({*itertools.takewhile(lambda length: length < limit, rising), limit})


def fitting(lengths: list[int], longest: int) -> int:
    """The first that holds an input. A longer input was cut to the last."""
    return next((length for length in lengths if length >= longest), lengths[-1])
