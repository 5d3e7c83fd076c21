"""The best shape for a budget of FLOPs, and the shapes that are about as good."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import optimize

from wideattn.scaling.law import Fit
from wideattn.system.errors import UserError

_BEYOND = 4  # ratios are trusted up to this factor outside the table's
_FAR = 1000  # times the table's most FLOPs
_RATIOS_A_DOUBLING, _MOST_LAYERS = 4, 1024


class Family(NamedTuple):
    """How the table's parameters and FLOPs follow from a shape."""

    parameters: Float[np.ndarray, " 3"]
    flops_a_token: Float[np.ndarray, " 3"]
    """Each for a unit of layers × width², of layers × width, and of width."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Family":
        def weights(wanted: pd.Series) -> Float[np.ndarray, " 3"]:
            shares = _sizes(table) / wanted.to_numpy(float)[:, None]
            return optimize.nnls(shares, np.ones(len(table)))[0]

        return cls(weights(table.parameters), weights(flops_of(table) / table.tokens))

    def trained_with(self, shapes: pd.DataFrame, flops: float) -> pd.DataFrame:
        """The shapes with their parameters, and with the tokens that `flops` pay for."""
        sizes = _sizes(shapes)
        tokens = flops / (sizes @ self.flops_a_token)
        return shapes.assign(parameters=(sizes @ self.parameters).round(), tokens=tokens.round())


def _sizes(shapes: pd.DataFrame) -> Float[np.ndarray, "rows 3"]:
    """Those of the blocks' matrices, of attention's scores, and of the embeddings."""
    width, layers = (shapes[name].to_numpy(float) for name in ("width", "layers"))
    return np.column_stack([layers * width**2, layers * width, width])


def flops_of(table: pd.DataFrame) -> pd.Series:
    return table.flops if "flops" in table else 6.0 * table.parameters * table.tokens


def valley(fit: Fit, flops: float, multiple: int, margin: float) -> pd.DataFrame:
    """For each aspect ratio, the size with the lowest loss. `as_good` is within `margin` of all."""
    seen = np.log2(fit.table.width / fit.table.layers)
    low, high = seen.min() - np.log2(_BEYOND), seen.max() + np.log2(_BEYOND)
    ratios = 2 ** np.arange(low, high, 1 / _RATIOS_A_DOUBLING)
    grid = pd.merge(
        pd.DataFrame({"ratio": ratios}),
        pd.DataFrame({"layers": np.arange(1, _MOST_LAYERS + 1)}),
        how="cross",
    )
    grid["width"] = multiple * (grid.ratio * grid.layers / multiple).round().astype(int)
    grid = Family.of(fit.table).trained_with(grid[grid.width > 0], flops).query("tokens >= 1")
    if grid.empty:
        raise UserError(f"--flops {flops:g} pays for no token of any model of the table's kind.")
    best = grid.loc[pd.Series(fit.law(grid), grid.index).groupby(grid.ratio).idxmin()]
    shapes = best.drop(columns="ratio").drop_duplicates().reset_index(drop=True)
    shapes = shapes.assign(aspect_ratio=shapes.width / shapes.layers).join(fit.predictions(shapes))
    shapes["as_good"] = shapes.predicted <= (1 + margin) * shapes.predicted.min()
    # How often resampling the models leaves each as good, which says how firm the range is.
    drawn = np.array([law(shapes) for law in fit.resampled])
    shapes["share_as_good"] = (drawn <= (1 + margin) * drawn.min(1, keepdims=True)).mean(0)
    return shapes.sort_values("aspect_ratio", ignore_index=True)


def shortlist(shapes: pd.DataFrame) -> pd.DataFrame:
    """Of those as good: the best first, then the deepest, the widest, and one between each."""
    good = shapes[shapes.as_good].reset_index(drop=True)
    best, last = int(good.predicted.idxmin()), len(good) - 1
    return good.loc[list(dict.fromkeys([best, 0, best // 2, (best + last + 1) // 2, last]))]


def extrapolation(table: pd.DataFrame, rows: pd.DataFrame) -> list[str]:
    """In words, how far the farthest of `rows` lies outside the table, in each way that it does."""
    measures = {
        "parameters": lambda t: t.parameters,
        "tokens": lambda t: t.tokens,
        "tokens a parameter": lambda t: t.tokens / t.parameters,
        "width / layers": lambda t: t.width / t.layers,
    }
    found = []
    for name, of in measures.items():
        if (above := of(rows).max() / of(table).max()) > 1.05:
            found.append(f"{_times(above)} times the most {name}")
        if (below := of(table).min() / of(rows).min()) > 1.05:
            found.append(f"{_times(below)} times below the least {name}")
    return found


def _times(factor: float) -> str:
    return f"{factor:,.0f}" if factor >= 10 else f"{factor:.1f}"


def is_far(table: pd.DataFrame, row: pd.Series, flops: float) -> bool:
    """Whether an answer lies where a law has been seen to be absurd."""
    seen, own = table.tokens / table.parameters, row.tokens / row.parameters
    is_near = seen.min() / _BEYOND <= own <= seen.max() * _BEYOND
    return not is_near or flops > _FAR * flops_of(table).max()
