"""Refusing a table whose columns contradict each other, with the likely cause."""

import numpy as np
import pandas as pd

from wideattn.scaling.family import Family, misfit
from wideattn.system.errors import UserError

_MOST_MISFIT = 0.25
_PARAMETERS_OFF = 2  # times those that follow from a row's shape
_LEAST_SQUARES = 1  # a layer's weights over width²; it is about 12 in most models
_FEWEST_TOKENS = 0.3  # a parameter, in the run that has the most
_MOST_LOSS = 12.5  # that of guessing among 256,000 tokens
_FLOPS_OFF = 20  # times 6 × parameters × tokens


def check(table: pd.DataFrame) -> None:
    if (off := misfit(table)) > _MOST_MISFIT:
        raise UserError(
            f"The column parameters does not follow from width and layers: it is typically "
            f"{off:.0%} off. A column may have been sorted on its own, or the table may mix "
            "kinds of model."
        )
    check_parameters(table, table)
    if (loss := table.loss.median()) > _MOST_LOSS:
        raise UserError(
            f"The column loss is typically {loss:.3g}, which is worse than guessing. If it holds "
            f"perplexities, give their natural logarithms, such as {np.log(loss):.3f}."
        )
    if "flops" in table:
        ratio = table.flops / (6 * table.parameters * table.tokens)
        if len(odd := table[~ratio.between(1 / _FLOPS_OFF, _FLOPS_OFF)]):
            raise UserError(
                f"{odd.place.iloc[0]}: flops is {ratio[odd.index[0]]:.2g} times 6 × parameters × "
                "tokens. One of the three may be in some unit, or flops may be those of a step."
            )


def _check_order(table: pd.DataFrame) -> None:
    """Of two orders of a pair of columns, parameters must follow from the shape in this one."""
    for one, other in (("width", "layers"), ("parameters", "tokens")):
        swapped = misfit(table.rename(columns={one: other, other: one}))
        if swapped < _MOST_MISFIT and 2 * swapped + 0.02 < misfit(table):
            raise UserError(
                f"The columns {one} and {other} seem to be swapped: only the other way round do "
                "the parameters follow from width and layers."
            )


def check_units(table: pd.DataFrame) -> None:
    """Of one file, since each may have its own."""
    _check_order(table)
    for row in table.itertuples():
        if row.parameters < _LEAST_SQUARES * row.layers * row.width**2:
            raise UserError(
                f"{row.place}: {row.parameters:,.0f} parameters are too few for {row.layers:g} "
                f"layers of width {row.width:g}. Give parameters whole, not in millions."
            )
    if (each := table.tokens / table.parameters).max() < _FEWEST_TOKENS:
        raise UserError(
            f"The column tokens gives at most {each.max():.2g} tokens a parameter "
            f"({table.place[each.idxmax()]}). It may be in thousands or millions, or count steps "
            "or examples. Give the tokens whole."
        )


def check_parameters(rows: pd.DataFrame, data: pd.DataFrame) -> None:
    """One mistyped width would bend the whole law."""
    expected = Family.of(data).sized(rows).parameters
    off = abs(np.log(rows.parameters / expected.clip(lower=1)))
    if off.max() > np.log(_PARAMETERS_OFF):
        row = rows.loc[off.idxmax()]
        raise UserError(
            f"{row.place}: parameters is {row.parameters:,.0f}, where the table's models of "
            f"{row.layers:g} layers and width {row.width:g} would have about "
            f"{expected[row.name]:.2g}. One of the three may be mistyped, swapped or in some unit."
        )
