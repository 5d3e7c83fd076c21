"""Keeping odd runs out of a law, and refusing losses that follow no law."""

import numpy as np
from scipy import stats

from wideattn.results.law.fit import Fit
from wideattn.results.law.losses import Losses
from wideattn.system.console import some
from wideattn.system.errors import UserError

# A loss is odd if it is off by both this share, and this many of the others' standard deviations.
_ODD_SHARE, _ODD_DEVIATIONS = 0.08, 8
_MOST_ODD = 0.2  # of the rows
_LEAST_EXPLAINED = 0.5  # of the variance of the losses' logarithms


def screened(losses: Losses) -> tuple[Fit, list[str]]:
    """The fit to the losses that are not odd, and all notes on them."""
    table, notes = losses.table, list(losses.notes)
    fit = Fit(table)
    errors = fit.laws["with_shape"].errors(table)  # its Huber loss lets no odd row pull it far
    deviation = np.median(abs(errors)) / stats.norm.ppf(0.75)
    is_odd = abs(errors) > max(_ODD_SHARE, _ODD_DEVIATIONS * deviation)
    odd = [
        f"{row.place} ({row.loss:.4g}, and not about {row.loss * np.exp(error):.3g})"
        for row, error in zip(table[is_odd].itertuples(), errors[is_odd], strict=True)
    ]
    if is_odd.mean() > _MOST_ODD:
        raise UserError(
            f"{len(odd)} of the {len(table)} losses are far from the law of the others: "
            f"{some(odd, most=3)}. The table may mix recipes, tokenisers or units."
        )
    if odd:
        fit = Fit(table[~is_odd].reset_index(drop=True))
        notes.append(
            "Left out, since the loss is far from what the other rows predict, as when a run "
            f"diverges: {'; '.join(odd)}."
        )
    _check_follows(fit)
    return fit, notes


def _check_follows(fit: Fit) -> None:
    left = (fit.laws["without_shape"].errors(fit.table) ** 2).mean()
    if left >= (1 - _LEAST_EXPLAINED) * np.log(fit.table.loss).var(ddof=0):
        raise UserError(
            "The losses follow neither the size nor the tokens: larger models, trained for longer, "
            "are no better. The column loss may have been sorted on its own, hold another score, "
            "or mix recipes."
        )
