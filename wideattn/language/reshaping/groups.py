"""Which of the source's layers each new layer stands for, under each method."""

import math
from functools import cache
from statistics import fmean
from typing import NamedTuple

from wideattn.config.shapes import Shape
from wideattn.language.reshaping.survey import Survey
from wideattn.results.reshaping import PLAIN

_MORE_IN_A_MERGE = 2  # layers; the fit's time grows with the square of their number


class Group(NamedTuple):
    replaces: range
    draws_on: tuple[int, ...]
    """The layers among whose heads and neurons it chooses."""

    @property
    def is_one_layer(self) -> bool:
        return len(self.replaces) == len(self.draws_on) == 1


def by_method(survey: Survey, shape: Shape, source_heads: int) -> dict[str, list[Group]]:
    layers, fewest = len(survey.divergences), math.ceil(shape.heads / source_heads)

    def group(replaces: range, more: int) -> Group:
        """A layer that is wider than those that it replaces also draws on their neighbours."""
        count = max(min(fewest + more, len(replaces)), fewest)
        first = min(replaces[0], layers - count)
        near = range(first, first + count)
        return Group(replaces, tuple(sorted(near, key=lambda index: index not in replaces)))

    spans = least_missed(survey, shape.layers)
    methods = {
        PLAIN: [Group(one, (one[0],)) for one in with_one_run(survey, shape.layers)],
        "dropping": [group(one, 0) for one in spans],
        "merging": [group(one, _MORE_IN_A_MERGE) for one in spans],
    }
    if methods["dropping"] == methods["merging"]:  # as when only the heads change
        del methods["dropping"]
    return methods


def with_one_run(survey: Survey, count: int) -> list[range]:
    """So many spans, of which one also has the run of layers that turns the stream least."""
    layers = len(survey.divergences)
    extra = layers - count
    start = max(range(1, count + 1), key=lambda index: survey.cosines[index][index + extra])
    ends = [*range(1, start), *range(start + extra, layers + 1)]
    return list(map(range, [0, *ends], ends))


def least_missed(survey: Survey, count: int) -> list[range]:
    """So many spans, of which the longer ones turn the stream little, and are little missed.

    The turn alone would mislead: a layer that makes the first token's huge activation turns the
    other tokens little, and the model is lost without it.
    """

    def cost_of(start: int, end: int) -> float:
        if end - start == 1:
            return 0
        return (1 - survey.cosines[start][end]) * fmean(survey.divergences[start:end])

    @cache
    def best(start: int, count: int) -> tuple[float, list[range]]:
        last = len(survey.divergences) - count + 1
        options = []
        for end in range(start + 1, last + 1) if count > 1 else [last]:
            cost, rest = best(end, count - 1) if count > 1 else (0.0, [])
            options.append((cost + cost_of(start, end), [range(start, end), *rest]))
        return min(options, key=lambda option: option[0])

    return best(0, count)[1]
