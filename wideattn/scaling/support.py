"""Where a law is trusted. Far from its data, it can be absurd."""

import pandas as pd

from wideattn.results.ladder import flops_of

BEYOND = 4
"""Times outside the table's aspect ratios and tokens a parameter, and below its parameters."""
FAR = 1000
"""Times outside its FLOPs."""


def tokens_a_parameter(table: pd.DataFrame) -> pd.Series:
    return table.tokens / table.parameters


def budgets(table: pd.DataFrame) -> tuple[float, float]:
    return flops_of(table).min() / FAR, flops_of(table).max() * FAR


def supported(table: pd.DataFrame, rows: pd.DataFrame) -> pd.Series:
    """For each of the rows, whether the table's law can speak of it."""

    def is_near(own: pd.Series, seen: pd.Series) -> pd.Series:
        return own.between(seen.min() / BEYOND, seen.max() * BEYOND)

    return (
        is_near(tokens_a_parameter(rows), tokens_a_parameter(table))
        & is_near(rows.width / rows.layers, table.width / table.layers)
        & (rows.parameters >= table.parameters.min() / BEYOND)
    )
