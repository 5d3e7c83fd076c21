"""Whether shape matters: a test between models of like size and budget."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats

from wideattn.results import ladder

# Half of the usual 5%, since real tables are less tidy than the test assumes.
LEVEL, _POWER = 0.025, 0.8
_LEAST_NOISE = 2e-4  # below which a residue is the fit's own, or a table's rounding


class Effect(NamedTuple):
    models: pd.DataFrame
    """A row a shape: its aspect_ratio, its size, and its loss's `excess` over its like's."""
    curve: np.polynomial.Polynomial
    """The excess by the logarithm of the ratio."""
    noise: float
    """The standard deviation of a model's excess around that."""
    p_value: float

    @property
    def is_shown(self) -> bool:
        return self.p_value < LEVEL

    def by_ratio(self) -> pd.Series:
        """The curve, over the ratios that were measured."""
        seen = self.models.aspect_ratio
        ratios = np.geomspace(seen.min(), seen.max(), 100)
        return pd.Series(self.curve(np.log(ratios)), ratios)

    def detectable(self, sizes: float) -> float:
        """The share of the loss that so many sizes, each in three ratios, would probably show."""
        reach = stats.norm.ppf(1 - LEVEL / 2) + stats.norm.ppf(_POWER)
        return float(reach * self.noise * np.sqrt(2 / sizes))


def effect_of(table: pd.DataFrame, excess: Float[np.ndarray, " rows"]) -> Effect:
    """An F-test of a parabola in the logarithm of width / layers.

    `excess` is the logarithm of each loss over that of a law that ignores shape. It is compared
    only within a size and a budget, so that law's own faults do not count. A shape is one
    observation, since its budgets and seeds share its learning rate and its rounded sizes.
    """
    ratio = table.width / table.layers
    rows = pd.DataFrame({"excess": excess, "linear": np.log(ratio), "square": np.log(ratio) ** 2})
    shape = table.groupby(["width", "layers"]).ngroup()
    size = pd.Series(ladder.rungs(table["size"]), table.index)
    alike = [size, ladder.rungs(table.tokens)]
    rows -= rows.groupby(alike).transform("mean")
    rows = rows.assign(aspect_ratio=ratio, size=table["size"], rung=size)
    models = rows[shape.groupby(alike).transform("nunique") > 1].groupby(shape).mean()

    given, wanted = models[["linear", "square"]].to_numpy(), models.excess.to_numpy()
    weights, _, terms, _ = np.linalg.lstsq(given, wanted)
    explained = given @ weights
    spare = len(models) - models.rung.nunique() - terms
    noise = max(np.sqrt(((wanted - explained) ** 2).sum() / max(spare, 1)), _LEAST_NOISE)
    p_value = 1.0
    if terms and spare > 0:
        p_value = stats.f.sf((explained**2).sum() / terms / noise**2, terms, spare)

    # For a figure, every size is set on the one curve.
    curve, at = np.polynomial.Polynomial([0, *weights]), np.log(models.aspect_ratio.to_numpy())
    curve -= curve(at).mean() if len(at) else 0
    shown = models[["aspect_ratio", "size"]].assign(excess=curve(at) + wanted - explained)
    return Effect(shown.reset_index(drop=True), curve, float(noise), float(p_value))
