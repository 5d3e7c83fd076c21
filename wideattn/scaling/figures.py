"""The figures of a law. Each draws one table, which is written beside it."""

from collections.abc import Mapping

import matplotlib as mpl
import numpy as np
import pandas as pd

from wideattn.report.render.canvas import COLOURS, NARROW, STYLE, canvas, captioned, plain_ticks
from wideattn.report.render.document import Figure


@mpl.rc_context(STYLE)
def front(
    fronts: pd.DataFrame, best: pd.Series, limits: Mapping[str, float], device: str
) -> Figure:
    figure, ((axes,),) = canvas(1, 1, 2.3, NARROW)
    every, within = fronts[~fronts.within_limits], fronts[fronts.within_limits]
    if not every.index.equals(within.index):
        axes.plot(every.token_ms, every.predicted, color="0.7", label="without limits")
    axes.plot(
        within.token_ms, within.predicted, ".-", color=COLOURS[0], label="the best at each time"
    )
    if "token_ms" in limits:
        axes.axvline(limits["token_ms"], color=COLOURS[3], ls="--", lw=1, label="limit of time")
    label = f"choice: {best.layers:.0f} of width {best.width:,.0f}"
    axes.plot(best.token_ms, best.predicted, "*", color=COLOURS[1], ms=14, label=label)
    axes.set(xscale="log", xlabel=f"ms a token, on {device}", ylabel="predicted loss")
    plain_ticks(axes)
    return captioned(
        figure, "front", "The lowest loss that the budget buys, by the time of a token."
    )


@mpl.rc_context(STYLE)
def compute(table: pd.DataFrame) -> Figure:
    figure, ((axes,),) = canvas(1, 1, 3.6)
    low, high = table.aspect_ratio.min(), table.aspect_ratio.max()
    scale = mpl.cm.ScalarMappable(mpl.colors.LogNorm(low, high), "viridis")
    for _, rows in table.groupby("model"):
        means = rows.groupby("flops").loss.mean()
        colour = scale.to_rgba(rows.aspect_ratio.iloc[0])
        axes.plot(means.index, means, ".-", color=colour, lw=1, ms=5 if len(means) < 10 else 2)
    axes.set(xscale="log", xlabel="training FLOPs", ylabel="loss")
    plain_ticks(axes)
    ticks = 2.0 ** np.arange(-4, 14, 2 if high > 64 * low else 1)
    figure.colorbar(
        scale, ax=axes, label="width / layers", ticks=ticks, format="{x:g}"
    ).minorticks_off()
    caption = "Loss against compute. A line is one model at its budgets, as the mean over seeds."
    return captioned(figure, "compute", caption)


@mpl.rc_context(STYLE)
def valley(shapes: pd.DataFrame, flops: float, seen: pd.Series) -> Figure:
    figure, ((axes,),) = canvas(1, 1, 3.2)
    x, good = shapes.aspect_ratio, shapes[shapes.as_good]
    axes.axvspan(seen.min(), seen.max(), color="0.94", label="ratios in the data")
    axes.fill_between(x, shapes.low, shapes.high, color=COLOURS[5], alpha=0.3, label="95% interval")
    axes.plot(x, shapes.predicted, color=COLOURS[0], label="predicted")
    axes.plot(good.aspect_ratio, good.predicted, "o", color=COLOURS[2], ms=4, label="as good")
    axes.set(xscale="log", xlabel="width / layers", ylabel="loss")
    plain_ticks(axes)
    caption = (
        f"The lowest loss that {flops:.3g} FLOPs reach at each aspect ratio. The interval is for "
        "one run's loss, and most of it is shared by all shapes."
    )
    return captioned(figure, "valley", caption)


@mpl.rc_context(STYLE)
def fit(table: pd.DataFrame) -> Figure:
    figure, ((against, errors),) = canvas(1, 2, 3.2)
    held_out = table[table.held_out]
    for rows, column, colour, marker, label in (
        (table, "predicted", "0.6", ".", "the law of all rows"),
        (held_out, "held_out_without_shape", COLOURS[1], "x", "held out, without shape"),
        (held_out, "held_out_with_shape", COLOURS[0], "+", "held out, with shape"),
    ):
        style = {"color": colour, "marker": marker, "linestyle": "none", "ms": 4}
        against.plot(rows.loss, rows[column], label=label, **style)
        errors.plot(rows.loss, 100 * (rows[column] / rows.loss - 1), **style)
    against.axline((table.loss.mean(),) * 2, slope=1, color="0.3", lw=0.7)
    errors.axhline(0, color="0.3", lw=0.7)
    against.set(xlabel="actual loss", ylabel="predicted loss")
    errors.set(xlabel="actual loss", ylabel="error, %")
    caption = "Predicted against actual. The largest size is also predicted from the others alone."
    return captioned(figure, "fit", caption)
