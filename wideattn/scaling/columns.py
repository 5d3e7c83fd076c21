"""Refusing a table whose columns contradict each other, with the likely cause."""

import numpy as np
import pandas as pd

from wideattn.scaling.family import misfit
from wideattn.system.errors import UserError

_MOST_MISFIT = 0.25
_LEAST_SQUARES = 1  # a layer's weights over width²; it is about 12 in most models
_FEWEST_TOKENS = 0.5  # a parameter, in the run that has the most
_MOST_LOSS = 12.5  # that of guessing among 256,000 tokens
_FLOPS_OFF = 20  # times 6 × parameters × tokens


def check(table: pd.DataFrame) -> None:
    _check_order(table)
    check_each_row(table)
    if (off := misfit(table)) > _MOST_MISFIT:
        raise UserError(
            f"The column parameters does not follow from width and layers: it is typically "
            f"{off:.0%} off. A column may have been sorted on its own, or the table may mix "
            "kinds of model."
        )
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


def check_each_row(table: pd.DataFrame) -> None:
    if (table.layers > table.width).all():
        raise UserError(
            "The columns width and layers seem to be swapped: every model has more layers than "
            "it is wide."
        )
    for row in table.itertuples():
        if row.parameters < _LEAST_SQUARES * row.layers * row.width**2:
            raise UserError(
                f"{row.place}: {row.parameters:,.0f} parameters are too few for {row.layers:g} "
                f"layers of width {row.width:g}. Give parameters whole, not in millions."
            )
    if (most := (table.tokens / table.parameters).max()) < _FEWEST_TOKENS:
        raise UserError(
            f"The column tokens gives no model more than {most:.2g} tokens a parameter. It may be "
            "in thousands or millions, or count steps or examples. Give the tokens whole."
        )
