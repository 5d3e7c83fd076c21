"""What a table of models can tell of a law of shape, whether they are trained or only planned.

Its columns are width, layers, parameters, tokens, model, and the `size` by which rungs are told.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Int

MOST_PASSES = 4  # up to which repeated text is about as good as new (arXiv 2305.16264)
_RUNG = 1.5  # sizes within this factor of a rung's largest are one rung
_FEWEST_RUNGS, _FEWEST_MODELS, _FEWEST_ROWS = 3, 8, 15
_LEAST_SPREAD = 0.15  # a standard deviation of logarithms; 1 and 2 have 0.35


def rungs(sizes: pd.Series) -> Int[np.ndarray, " rows"]:
    """Each size's rung, counted from 0 for the largest."""
    tops: list[float] = []
    for size in np.unique(sizes)[::-1]:
        if not tops or size < tops[-1] / _RUNG:
            tops.append(size)
    return (sizes.to_numpy()[:, None] <= np.array(tops)).sum(1) - 1


def flops_of(table: pd.DataFrame) -> pd.Series:
    return table.flops if "flops" in table else 6.0 * table.parameters * table.tokens


def _own_spread(values: pd.Series, others: pd.DataFrame) -> float:
    """How much the logarithms vary, apart from what those of the other columns explain."""
    given = np.log(others.to_numpy(float))
    given = np.column_stack([given - given.mean(0), np.ones(len(given))])
    wanted = np.log(values.to_numpy(float))
    return float((wanted - given @ np.linalg.lstsq(given, wanted)[0]).std())


def faults(table: pd.DataFrame) -> Iterator[str]:
    """The reasons why no law can be fitted and checked."""
    if (count := rungs(table["size"]).max() + 1) < _FEWEST_RUNGS:
        yield (
            f"there are {count} size(s) more than {_RUNG:g} times apart, and it takes "
            f"{_FEWEST_RUNGS}, of which the largest is held out"
        )
    if _own_spread(table.width / table.layers, table[["size"]]) < _LEAST_SPREAD:
        yield "no size comes in clearly different aspect ratios, so shape cannot be told from size"
    models = len(table[["width", "layers"]].drop_duplicates())
    rows = len(table[["width", "layers", "tokens"]].drop_duplicates())
    if models < _FEWEST_MODELS or rows < _FEWEST_ROWS:
        yield (
            f"there are {models} shape(s) in {rows} pair(s) of shape and budget, and its nine "
            f"coefficients take at least {_FEWEST_MODELS} in {_FEWEST_ROWS}"
        )


def tokens_vary_freely(table: pd.DataFrame) -> bool:
    """False if all models have one budget, or one that follows from their size."""
    return _own_spread(table.tokens, table[["width", "layers", "parameters"]]) >= _LEAST_SPREAD


def why_no_budget(table: pd.DataFrame) -> str | None:
    """The reason, if there is one, why the law cannot weigh tokens against parameters."""
    if not tokens_vary_freely(table):
        return TIED_TOKENS
    if rungs(table.tokens).max() + 1 < _FEWEST_RUNGS:
        return f"it takes {_FEWEST_RUNGS} counts of tokens, more than {_RUNG:g} times apart"
    return None


def tokens_follow(table: pd.DataFrame, others: pd.DataFrame) -> bool:
    """Whether other rows have the budgets that the table's rule would give models of their size."""
    slope, offset = np.polyfit(np.log(table.parameters), np.log(table.tokens), 1)

    def off(rows: pd.DataFrame) -> float:
        return abs(np.log(rows.tokens) - slope * np.log(rows.parameters) - offset).max()

    return off(others) <= off(table) + _LEAST_SPREAD


TIED_TOKENS = (
    "the tokens are the same for all models, or follow from their size, so what more tokens give "
    "cannot be told from what more parameters give"
)
