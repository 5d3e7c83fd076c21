"""Whether shape matters in a ladder, and how well its law predicts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd

from wideattn.report.render.canvas import COLOURS, NARROW, STYLE, canvas, captioned, plain_ticks
from wideattn.report.render.document import (
    Answer,
    Block,
    Command,
    Figure,
    Paragraph,
    Table,
    counted,
)
from wideattn.results import ladder
from wideattn.results.findings import Findings
from wideattn.results.law import losses
from wideattn.results.law.effect import Effect
from wideattn.results.law.fit import SYMBOLS, Fit
from wideattn.results.law.screening import screened
from wideattn.system.errors import UserError

MARGIN = 0.005
"""The share of the loss within which shapes tie, by default."""
_MOST_SIZES = 8  # that are advised
_SIZES_SHOWN = 4
_NEXT_BUDGET = 4  # times a ladder's largest


class Ladder(NamedTuple):
    answer: Answer
    facts: dict[str, Any] | None = None
    """The content of law.json."""
    details: Sequence[Block] = ()


def of_a_ladder(found: Findings) -> Ladder | None:
    sizes = found.study.grid.get("parameters", [])
    if len(sizes) < 2 or found.study.compare.metric != "bits_per_byte" or not found.points:
        return None
    step = Command("To finish the ladder", f"wideattn compare {found.argument}")
    try:
        fit, notes = screened(losses.of_studies([found]))
    except UserError as error:
        sentence, left = "This ladder has no law.", step if found.unfinished else None
        return Ladder(Answer(sentence, None, None, [str(error)], left))
    notes = [*qualifications(fit, MARGIN), *notes]
    if not found.unfinished:
        flops, line = _NEXT_BUDGET * fit.table.flops.max(), f"wideattn scaling {found.argument}"
        step = Command("To choose a larger model", f"{line} --flops {flops:.1e}")
        if ladder.why_no_budget(fit.table):
            step = Command("To predict other models", f"{line} --predict MODELS.csv")
    check = held_out(fit)
    facts = fit.as_json() | {"notes": [*notes, check]}
    return Ladder(answer(fit, notes, step), facts, [formula(fit), Paragraph(check)])


def matters(effect: Effect) -> str:
    """A clause, without its full stop."""
    if effect.models.empty:
        return "Shape is not shown to matter, since no two shapes have a like size and budget"
    excess, test = effect.by_ratio(), f"(p = {effect.p_value:.2g} over {len(effect.models)} shapes)"
    if effect.is_shown:
        return f"Shape matters at like size and budget, by {np.ptp(excess):.1%} of the loss {test}"
    ratios = f"from {excess.index[0]:.3g} to {excess.index[-1]:.3g}"
    return f"Shape is not shown to matter for width / layers {ratios} {test}"


def answer(fit: Fit, notes: list[str], step: Command | None) -> Answer:
    """The first screen of a law that has been asked for no budget."""
    sentence, largest = matters(fit.effect), fit.table[fit.held_out]
    if fit.effect.is_shown:
        best = largest.iloc[(fit.law(largest) / fit.laws["without_shape"](largest)).argmin()]
        sentence += f", and at the largest size the law favours {shape_of(best)}"
    elif not fit.effect.models.empty:
        widest = largest.iloc[(largest.width / largest.layers).argmax()]
        sentence += f", so for speed take the widest, such as {shape_of(widest)}"
    return Answer(f"{sentence}.", figure(fit.effect), _best_by_size(fit), notes, step)


def shape_of(row: pd.Series) -> str:
    return f"{counted(row.layers, 'layer')} of width {row.width:,.0f}"


def _best_by_size(fit: Fit) -> Table:
    rows, table = [], fit.table
    for _, own in table.groupby(ladder.rungs(table["size"])):  # the largest first
        means = own.groupby(["layers", "width", "tokens"], as_index=False)[
            ["parameters", "loss"]
        ].mean()
        best = means.loc[means.loss.idxmin()]
        rows.append(
            {name: f"{best[name]:,.0f}" for name in ("parameters", "layers", "width")}
            | {"loss": f"{best.loss:.3f}"}
        )
    caption = "The lowest loss that was measured at each of the largest sizes, in nats."
    return Table("answer", pd.DataFrame(rows[:_SIZES_SHOWN]), caption)


def held_out(fit: Fit) -> str:
    errors = {kind: abs(np.expm1(fit.held_out_errors(kind))).mean() for kind in fit.laws}
    return (
        f"Fitted without the largest size, a law is off on it by {errors['with_shape']:.2%} with "
        f"terms for shape, and by {errors['without_shape']:.2%} without. That is no test of shape, "
        "since it includes the error that all shapes of that size share."
    )


def qualifications(fit: Fit, margin: float) -> list[str]:
    found = []
    if not fit.effect.is_shown:
        found.append(_what_would_settle_it(fit, margin or MARGIN))
    if not fit.has_tokens:
        found.append(f"The law holds only for budgets like these: {ladder.TIED_TOKENS}.")
    return found


def _what_would_settle_it(fit: Fit, margin: float) -> str:
    effect, seen = fit.effect, fit.table.width / fit.table.layers

    def ladder_of(sizes: int, low: float, high: float) -> str:
        ratios = (f"{float(f'{one:.2g}'):g}" for one in np.geomspace(low, high, 3))
        return f"A ladder of {sizes} sizes with `aspect_ratios = [{', '.join(ratios)}]`"

    if effect.models.empty:
        return f"{ladder_of(4, seen.min(), seen.max())}, on equal tokens, would settle it."
    hidden = effect.detectable(len(effect.models) / 3)
    words = f"Shapes scatter by {effect.noise:.2%}, which can hide a difference of {hidden:.1%}."
    enough = [n for n in range(4, _MOST_SIZES + 1) if effect.detectable(n) <= margin]
    if enough and hidden > margin:
        return f"{words} {ladder_of(enough[0], seen.min(), seen.max())} would settle it."
    # More of the same would show little, and an effect grows with the square of the range.
    at_one_layer = (fit.table.width * np.sqrt(fit.table.layers)).max()  # with the same weights
    farther = ladder_of(4, seen.min() / 4, min(seen.max() * 4, at_one_layer))
    return f"{words} {farther}, whose shapes lie farther apart, may settle it."


def formula(fit: Fit) -> Paragraph:
    numbers = fit.law.coefficients()
    terms = [
        f"{numbers[SYMBOLS[term][0]]:.4g} / {term}^{numbers[SYMBOLS[term][1]]:.3f}"
        for term in fit.law.terms
    ]
    return Paragraph(f"loss = {' + '.join(terms)} + {numbers['E']:.4g}")


@mpl.rc_context(STYLE)
def figure(effect: Effect) -> Figure | None:
    if effect.models.empty:
        return None
    drawing, ((axes,),) = canvas(1, 1, 2.7, NARROW)
    rungs = ladder.rungs(effect.models["size"])
    for rung, own in effect.models.groupby(rungs):
        colour = mpl.colormaps["viridis"](0.85 * rung / max(rungs.max(), 1))
        label = f"{mpl.ticker.EngFormatter(places=0)(own['size'].median())} parameters"
        axes.plot(own.aspect_ratio, 100 * own.excess, "o", color=colour, ms=5, label=label)
    style = "-" if effect.is_shown else ":"
    axes.plot(100 * effect.by_ratio(), style, color=COLOURS[3], label="trend")
    axes.set(xscale="log", xlabel="width / layers, from deep to wide", ylabel="extra loss, %")
    plain_ticks(axes)
    caption = "Each shape's loss, against that of the others of its size and budget."
    return captioned(drawing, "shape", caption)
