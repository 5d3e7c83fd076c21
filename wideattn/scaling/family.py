"""How the parameters and FLOPs of a table's models follow from their width and layers."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import optimize

from wideattn.results.ladder import flops_of

Factors = Float[np.ndarray, " 3"]
"""Of layers × width², of layers × width, and of width."""


class Family(NamedTuple):
    parameters: Factors
    flops_a_token: Factors
    """In training."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Family":
        return cls(
            _factors(table, table.parameters), _factors(table, flops_of(table) / table.tokens)
        )

    def sized(self, shapes: pd.DataFrame) -> pd.DataFrame:
        sizes = _sizes(shapes)
        return shapes.assign(
            aspect_ratio=shapes.width / shapes.layers,
            parameters=(sizes @ self.parameters).round(),
            flops_a_token=sizes @ self.flops_a_token,
        )


def misfit(table: pd.DataFrame) -> float:
    """The share by which parameters typically differ from those that follow from the shape."""
    expected = _sizes(table) @ _factors(table, table.parameters)
    return float(np.median(abs(expected / table.parameters - 1)))


def _factors(table: pd.DataFrame, wanted: pd.Series) -> Factors:
    shares = _sizes(table) / wanted.to_numpy(float)[:, None]
    return optimize.nnls(shares, np.ones(len(table)))[0]


def _sizes(shapes: pd.DataFrame) -> Float[np.ndarray, "rows 3"]:
    """Those of the blocks' matrices, of attention's scores, and of the embeddings."""
    width, layers = (shapes[name].to_numpy(float) for name in ("width", "layers"))
    return np.column_stack([layers * width**2, layers * width, width])
