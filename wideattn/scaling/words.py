"""What a law's report says of its answer and its predictions."""

import numpy as np
import pandas as pd

from wideattn.report.render.document import Table, counted
from wideattn.report.sections.law import shape_of
from wideattn.results.ladder import MOST_PASSES, flops_of
from wideattn.scaling.choice import FLAGS, TEXT, Search
from wideattn.scaling.support import BEYOND
from wideattn.system.console import some

_WORTH_NAMING = 1.2  # times the choice's speed
_SHOWN = {
    **{name: (name, "{:,.0f}") for name in ("width", "layers", "parameters", "tokens")},
    **{name: (name, "{:.3f}") for name in ("predicted", "low", "high")},
    "token_ms": ("token, ms", "{:.3g}"),
    "cache_mb": ("cache, MB", "{:,.4g}"),
    "least_chip_hours": ("chip-hours, at least", "{:.3g}"),
}


def table(name: str, rows: pd.DataFrame, caption: str) -> Table:
    present = ((rows[column], *how) for column, how in _SHOWN.items() if column in rows)
    cells = {
        heading: values.map(form.format, na_action="ignore") for values, heading, form in present
    }
    return Table(name, pd.DataFrame(cells), caption)


def headline(search: Search, best: pd.Series) -> str:
    return (
        f"For {search.flops:.3g} FLOPs, train {shape_of(best)} ({best.parameters:,.0f} parameters) "
        f"on {best.tokens:,.0f} tokens, for a loss of {best.predicted:.3f} nats (95% interval "
        f"{best.low:.3f} to {best.high:.3f})."
    )


def of_the_choice(search: Search, valley: pd.DataFrame, margin: float) -> list[str]:
    best, data, good = search.best, search.fit.table, valley[valley.as_good]
    if search.fit.effect.is_shown:
        of_shape = (
            f"Within {100 * margin:g}% of the best loss, width / layers goes from "
            f"{good.aspect_ratio.min():.3g} to {good.aspect_ratio.max():.3g}."
        )
        if good.aspect_ratio.max() > 0.9 * BEYOND * (data.width / data.layers).max():
            of_shape += " No wider shape was searched, since none was measured near there."
    else:
        of_shape = "So the losses choose the size, and time chooses among its shapes."
    notes, fastest = [of_shape, *_of_limits(search)], good.loc[good.token_ms.idxmin()]
    if (gain := best.token_ms / fastest.token_ms) > _WORTH_NAMING:
        notes.append(f"A tie, {shape_of(fastest)}, would write {gain:.1f} times as fast.")
    training, serving = best.flops_a_token * np.array([best.tokens, search.serve_tokens / 3])
    if serving:
        notes.append(f"Serving takes {serving / search.flops:.0%} of the budget.")
    if (spent := (training + serving) / search.flops) < 0.95:
        notes.append(f"Only {spent:.1%} of the budget can be spent on so little text.")
    times, beyond = training / flops_of(data).max(), how_far(data, best.to_frame().T)
    return [*notes, f"Training takes {times:,.3g} times the most FLOPs in the data. {beyond}"]


def _of_limits(search: Search) -> list[str]:
    if not search.binding:
        return ["No limit binds."] if search.limits else []
    free, has = search.free, search.recipe.corpus_tokens
    named = {name: f"{FLAGS[name]} {most:.4g}" for name, most in search.limits.items()}
    names = [named.get(name, "the text") for name in search.binding]
    notes = [
        f"The limit{'s that bind are' if names[1:] else ' that binds is'} {' and '.join(names)}, "
        f"at a cost of {search.cost_of_limits:.2%} in loss. Without limits, the answer would be "
        f"{shape_of(free)}, with {free.parameters:,.0f} parameters, a cache of "
        f"{free.cache_mb:,.4g} MB and {free.token_ms:.3g} ms a token."
    ]
    if TEXT in search.binding:
        notes.append(
            f"The corpus has {has:,.0f} tokens, and only {MOST_PASSES} passes count as new text. "
            f"The answer without limits needs {free.tokens / MOST_PASSES:,.0f} tokens of text."
        )
    return notes


def of_times(search: Search) -> str:
    device = search.device
    words = (
        f"A token is timed on {device.name}, {device.source}, with "
        f"{1e6 * device.layer_seconds:,.0f} µs a layer, {device.item_size} bytes a number and a "
        f"context of {search.context:,}."
    )
    if search.context > (window := search.recipe.study.data.positions):
        words += f" The loss and best.toml are for windows of {window:,}, so train on longer ones."
    return words


def of_training(listed: pd.DataFrame, target: str) -> str:
    source, hours = listed.source.iloc[0], listed.least_chip_hours
    words = f"Training on {target} takes at least {hours.iloc[0]:.3g} chip-hours ({source})."
    if "formula" not in source and hours.iloc[0] > 1.02 * hours.min():
        words += f" The fastest to train is {shape_of(listed.loc[hours.idxmin()])}."
    if not listed.fits.all():
        words += " Not all shapes fit as they are set; `wideattn plan --target` names a remedy."
    return words


def of_predictions(data: pd.DataFrame, rows: pd.DataFrame) -> str:
    predictions = rows[rows.predicted.notna()]
    words = f"predictions.csv has {counted(len(rows), 'row')}. {how_far(data, predictions)}"
    if too_far := list(rows.index[rows.predicted.isna()]):
        words += f" Too far from the data to predict: {some(too_far, most=6)}."
    if "loss" in rows and len(known := predictions[predictions.loss < np.inf]):
        error = abs(known.predicted / known.loss - 1).mean()
        covered = known.loss.between(known.low, known.high).mean()
        words += (
            f" On {counted(len(known), 'row')} with a loss, the law is off by {error:.2%} on "
            f"average, and its 95% intervals cover {covered:.0%}."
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
