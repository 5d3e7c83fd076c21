"""What a law's report says of its answer and its predictions."""

import pandas as pd

from wideattn.report.render.document import Table, counted
from wideattn.results.ladder import MOST_PASSES, flops_of
from wideattn.scaling.choice import BEYOND, FLAGS, TEXT, Binding, Search

_SHOWN = {
    **{name: (name, "{:,.0f}") for name in ("width", "layers", "parameters", "tokens")},
    **{name: (name, "{:.3f}") for name in ("predicted", "low", "high")},
    "token_ms": ("token, ms", "{:.3g}"),
    "cache_mb": ("cache, MB", "{:,.4g}"),
    "least_chip_hours": ("chip-hours, at least", "{:.3g}"),
}


def table(name: str, rows: pd.DataFrame, caption: str) -> Table:
    present = ((rows[column], *how) for column, how in _SHOWN.items() if column in rows)
    cells = {heading: values.map(form.format) for values, heading, form in present}
    return Table(name, pd.DataFrame(cells), caption)


def headline(search: Search, best: pd.Series) -> str:
    return (
        f"For {search.flops:.3g} FLOPs, train {_shape(best)} ({best.parameters:,.0f} parameters) "
        f"on {best.tokens:,.0f} tokens, for a loss of {best.predicted:.3f} (95% interval "
        f"{best.low:.3f} to {best.high:.3f})."
    )


def _shape(row: pd.Series) -> str:
    return f"{counted(row.layers, 'layer')} of width {row.width:,.0f}"


def of_the_choice(search: Search, valley: pd.DataFrame, margin: float) -> list[str]:
    best, data, good = search.best, search.fit.table, valley[valley.as_good]
    notes = [_of_a_limit(search, one) for one in search.binding]
    if search.limits.keys() - {"memory_mb"} and not search.binding:
        notes.append("No limit binds.")
    if search.serve_tokens:
        share = search.serve_tokens * best.flops_a_token / 3 / search.flops
        notes.append(f"Serving {search.serve_tokens:.3g} tokens takes {share:.0%} of the budget.")
    if search.fit.effect.is_shown:
        notes.append(
            f"Within {100 * margin:g}% of that loss, width / layers goes from "
            f"{good.aspect_ratio.min():.3g} to {good.aspect_ratio.max():.3g}."
        )
        if good.aspect_ratio.max() > 0.9 * BEYOND * (data.width / data.layers).max():
            notes[-1] += " No wider shape was searched, since none was measured near there."
    else:
        notes.append(
            "So the losses choose only the size and the tokens, and time chooses the shape."
        )
    times, beyond = search.flops / flops_of(data).max(), how_far(data, best.to_frame().T)
    return [
        *notes,
        f"The budget is {times:,.3g} times the data's largest. {beyond}",
    ]


def _of_a_limit(search: Search, limit: Binding) -> str:
    free, cost = limit.without, f"costs {limit.cost:.2%} in loss"
    if limit.name == TEXT:
        has = search.recipe.corpus_tokens
        return (
            f"The text binds, and {cost}: {MOST_PASSES} passes over its {has:,.0f} tokens are as "
            f"many as count as new. With more, the answer would be {_shape(free)} on "
            f"{free.tokens:,.0f} tokens, which needs {free.tokens / MOST_PASSES:,.0f} tokens of "
            f"text, or {free.tokens / MOST_PASSES / has:,.1f} times as much."
        )
    flag = FLAGS[limit.name]
    return (
        f"{flag[0].upper()}{flag[1:]} {search.limits[limit.name]:g} binds, and {cost}. Without "
        f"it, the answer would be {_shape(free)}, at {free[limit.name]:.3g}."
    )


def of_times(search: Search) -> str:
    device = search.device
    return (
        f"A token is timed on {device.name}, {device.source}, with "
        f"{1e6 * device.layer_seconds:,.0f} µs a layer, {device.item_size} bytes a number and a "
        f"context of {search.context:,}."
    )


def of_training(listed: pd.DataFrame, target: str) -> str:
    source, hours = listed.source.iloc[0], listed.least_chip_hours
    words = f"Training on {target} takes at least {hours.iloc[0]:.3g} chip-hours ({source})."
    if "formula" not in source and hours.iloc[0] > 1.02 * hours.min():
        words += f" The fastest to train is {_shape(listed.loc[hours.idxmin()])}."
    if not listed.fits.all():
        words += " Not all shapes fit as they are set; `wideattn plan --target` names a remedy."
    return words


def of_predictions(data: pd.DataFrame, predictions: pd.DataFrame) -> str:
    words = f"predictions.csv has {counted(len(predictions), 'row')}. {how_far(data, predictions)}"
    if "loss" in predictions and len(known := predictions[predictions.loss < float("inf")]):
        error = abs(known.predicted / known.loss - 1).mean()
        words += (
            f" On the {len(known):,} that have a loss, the law is off by {error:.2%} on average, "
            f"and its 95% intervals cover {known.loss.between(known.low, known.high).mean():.0%}."
        )
    return words


def how_far(data: pd.DataFrame, rows: pd.DataFrame) -> str:
    """How far the farthest of `rows` lies outside the data, in each way that it does."""
    measures = {
        "parameters": lambda t: t.parameters,
        "tokens": lambda t: t.tokens,
        "tokens a parameter": lambda t: t.tokens / t.parameters,
        "width / layers": lambda t: t.width / t.layers,
    }
    found = []
    for name, of in measures.items():
        if (above := of(rows).max() / of(data).max()) > 1.05:
            found.append(f"{_times(above)} times the most {name}")
        if (below := of(data).min() / of(rows).min()) > 1.05:
            found.append(f"{_times(below)} times below the least {name}")
    if found:
        return f"This extrapolates to {'; '.join(found)} in the data."
    return "This lies within the range of the data."


def _times(factor: float) -> str:
    return f"{factor:,.0f}" if factor >= 10 else f"{factor:.1f}"
