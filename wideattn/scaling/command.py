"""`wideattn scaling`: a law is fitted, checked, used, and written into a folder.

- `report.html`, `report.md`: The answer, the law, its check and three figures.
- `law.json`: The coefficients and their intervals, the errors on the held-out size, and with
  `--flops` the `best` shape.
- `predictions.csv`: The rows of `--predict`, with `predicted`, `low` and `high`. If they have a
  `loss`, the report gives the error and the coverage.
- `best.toml`: With `--flops`, the study that trains the best shape. It has the settings of the
  largest run, or for a CSV file those of the preset corpus. Once you edit it, the folder refuses
  another fit, as for any of its files.
- `shapes.csv`: With `--flops`, the shapes that are as good.
- `compute.csv`, `valley.csv`, `fit.csv`: The numbers of the figures: loss against compute, loss
  against shape at one budget, and predicted against actual.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from wideattn.config.keys import to_toml
from wideattn.config.loading import read_study
from wideattn.config.schema import Study
from wideattn.report.render import formats
from wideattn.report.render.document import Block, Bullets, Heading, Paragraph, Table
from wideattn.results import ladder
from wideattn.scaling import answer, figures, recipes, tables
from wideattn.scaling.answer import Family
from wideattn.scaling.law import SYMBOLS, Fit
from wideattn.store import storage
from wideattn.store.owned import Output
from wideattn.system.errors import UserError

_FEWEST_FLOPS, _MOST_FLOPS = 1e9, 1e30
_OWN = (
    *("law.json", "best.toml", "report.html", "report.md"),
    *(f"{name}.csv" for name in ("predictions", "valley", "shapes", "fit", "compute")),
)
Files = dict[str, Any]
"""By name: tables, texts, and the content of law.json."""


def scaling(
    sources: Sequence[str],
    out: epath.Path,
    predict: str | None = None,
    flops: float | None = None,
    target: str | None = None,
    margin: float = 0.005,
) -> list[Block]:
    """Writes the folder `out`, and returns what the report says."""
    if flops is not None and not _FEWEST_FLOPS <= flops <= _MOST_FLOPS:
        raise UserError(
            f"--flops is the FLOPs of one training run, from {_FEWEST_FLOPS:g} to {_MOST_FLOPS:g}, "
            f"and not {flops:g}."
        )
    if target and not flops:
        raise UserError("--target needs --flops, which says what is to be trained.")
    _check_is_free(out, [*sources, *([predict] if predict else [])])
    table, recipe = tables.read(sources)
    fit = Fit(table)
    asked = tables.read_file(storage.path_of(predict), tables.OF_A_MODEL) if predict else None
    tables.check_one_source(pd.concat([table, asked]))
    no_budget = ladder.why_no_budget(table)
    if no_budget and (flops or (asked is not None and not _has_known_budgets(fit, asked))):
        raise UserError(f"The law cannot speak of other budgets: {no_budget}. Add budgets.")

    files: Files = {"fit.csv": _fit_table(fit), "law.json": _law_json(fit)}
    files["compute.csv"] = table[["model", "loss"]].assign(
        aspect_ratio=table.width / table.layers, flops=answer.flops_of(table)
    )
    blocks: list[Block] = []
    if not no_budget:
        blocks, more = _of_a_budget(fit, recipe, flops, target, margin)
        files |= more | {"law.json": files["law.json"] | more.get("law.json", {})}
    if asked is not None:
        files["predictions.csv"] = asked.assign(**fit.predictions(asked))
        blocks += _of_predictions(table, files["predictions.csv"])
    blocks += [*_of_the_law(fit, files["law.json"]), figures.fit(files["fit.csv"])]
    blocks += [Heading("Loss against compute"), figures.compute(files["compute.csv"])]
    _write(out, files, blocks)
    return [*blocks[:-2], Paragraph(f"\nReport: {out / 'report.html'}")]


def _has_known_budgets(fit: Fit, asked: pd.DataFrame) -> bool:
    if not fit.has_tokens:
        return ladder.tokens_follow(fit.table, asked)
    return bool(asked.tokens.between(fit.table.tokens.min(), fit.table.tokens.max()).all())


def _check_is_free(out: epath.Path, inputs: Sequence[str]) -> None:
    here = storage.absolute(out)
    given = [storage.absolute(storage.path_of(one)) for one in inputs]
    if lost := [file for file in given if file.parent == here and file.name in _OWN]:
        raise UserError(f"{lost[0]} would be written over. Choose another --out.")
    Output(out, "scaling").check(_OWN)


def _write(out: epath.Path, files: Files, blocks: list[Block]) -> None:
    texts = {"law.json": storage.as_json(files.pop("law.json"))}
    for name, content in files.items():
        texts[name] = content if isinstance(content, str) else storage.as_csv(content)
    Output(out, "scaling").write(texts | formats.files("A law of shape", blocks))


def _fit_table(fit: Fit) -> pd.DataFrame:
    table = fit.table.drop(columns="size").assign(predicted=fit.law(fit.table))
    for name, law in fit.of_the_smaller.items():
        table[f"held_out_{name}"] = np.where(fit.held_out, law(fit.table), np.nan)
    return table.assign(held_out=fit.held_out)


def _law_json(fit: Fit) -> dict[str, Any]:
    table, largest = fit.table, fit.table[fit.held_out]
    drawn = pd.DataFrame(law.coefficients() for law in fit.resampled).quantile([0.025, 0.975])
    errors = {name: abs(np.expm1(fit.held_out_errors(name))) for name in fit.of_the_smaller}
    return {
        "coefficients": fit.law.coefficients(),
        "intervals": drawn.to_dict("list"),
        "rows": len(table),
        "models": table.model.nunique(),
        "mean_error": abs(np.expm1(fit.law.errors(table))).mean(),
        "huber_sum": fit.law.huber_sum(table, threshold=1e-4),  # as McLeish et al. report it
        "held_out": {
            "rows": len(largest),
            "least_parameters": float(largest.parameters.min()),
            "mean_error": {name: each.mean() for name, each in errors.items()},
            "largest_error": {name: each.max() for name, each in errors.items()},
        },
    }


def _of_the_law(fit: Fit, facts: dict[str, Any]) -> list[Block]:
    numbers, held_out = facts["coefficients"], facts["held_out"]
    terms = [
        f"{numbers[SYMBOLS[t][0]]:.4g} / {t}^{numbers[SYMBOLS[t][1]]:.3f}" for t in fit.law.terms
    ]
    shaped, blind = (held_out["mean_error"][name] for name in ("with_shape", "without_shape"))
    notes = [
        f"It is fitted to {facts['rows']:,} losses of {facts['models']} models, and is off by "
        f"{facts['mean_error']:.2%} on average. Parameters are all of a model's, with embeddings.",
        f"Fitted without the largest size, it is off by {shaped:.2%} on those {held_out['rows']} "
        f"held-out losses. A law that ignores shape is off by {blind:.2%}.",
        "Parameters nearly follow from width and layers, so the exponents are far less certain "
        "than the predictions. law.json has their intervals.",
    ]
    if shaped >= blind:
        notes.append(
            "Warning: shape did not help to predict the largest size, so doubt its ranking."
        )
    if not fit.has_tokens:
        notes.append(f"Warning: {ladder.TIED_TOKENS}. The law holds only for such budgets.")
    formula = Paragraph(f"loss = {' + '.join(terms)} + {numbers['E']:.4g}", strong=True)
    return [Heading("The law"), formula, Bullets(notes)]


def _of_predictions(table: pd.DataFrame, predictions: pd.DataFrame) -> list[Block]:
    words = f"{len(predictions):,} row(s) are in predictions.csv. {_how_far(table, predictions)}"
    actual = pd.to_numeric(predictions.get("loss", predictions.low * np.nan), errors="coerce")
    if len(known := predictions[actual.notna()].assign(loss=actual)):
        error = abs(known.predicted / known.loss - 1).mean()
        words += (
            f" On the {len(known):,} that have a loss, the law is off by {error:.2%} on average, "
            f"and its 95% intervals cover {known.loss.between(known.low, known.high).mean():.0%}."
        )
    first = Table("predictions", _shown(predictions.head(10)), "The first ten at most.")
    return [Heading("Predictions"), Paragraph(words), first]


def _how_far(table: pd.DataFrame, rows: pd.DataFrame) -> str:
    if beyond := answer.extrapolation(table, rows):
        return f"This extrapolates to {'; '.join(beyond)} in the data."
    return "This lies within the range of the data."


def _of_a_budget(
    fit: Fit,
    recipe: Study | None,
    flops: float | None,
    target: str | None,
    margin: float,
) -> tuple[list[Block], Files]:
    """The answer for `flops`, or else only the valley at the table's most."""
    table, most = fit.table, answer.flops_of(fit.table).max()
    settings, family = recipe or read_study("corpus"), Family.of(table)
    shapes = answer.valley(fit, flops or most, settings.width_multiple or 8, margin)
    files: Files = {"valley.csv": shapes}
    figure = figures.valley(shapes, flops or most, table.width / table.layers)
    if not flops:
        hint = Paragraph("--flops gives the best shape.")
        return [Heading("Loss against shape"), figure, hint], files

    listed, good = answer.shortlist(shapes), shapes[shapes.as_good]
    best = listed.iloc[0]
    notes = [
        f"Within {100 * margin:g}% of that loss, width / layers goes from "
        f"{good.aspect_ratio.min():.3g} to {good.aspect_ratio.max():.3g}.",
        f"The budget is {flops / most:,.3g} times the largest in the data.",
        _how_far(table, listed[:1]),
    ]
    if shapes.as_good.iloc[[0, -1]].any():
        notes.append("Warning: that range reaches the end of the search. Add more extreme shapes.")
    if target:
        listed = listed.join(recipes.speeds(listed, settings, family, target))
        notes.append(_fastest(listed, target))
    else:
        notes.append("With a --target, such as h100-8, it says which of these is fastest.")
    files["shapes.csv"] = listed
    try:
        files["best.toml"] = to_toml(recipes.study_for(best, settings, family))
    except UserError as error:
        raise UserError(
            f"--flops {flops:g} asks for a model that cannot be built: {error}"
        ) from None
    files["law.json"] = {"best": {"flops": flops} | best.drop("as_good").astype(float).to_dict()}
    whose = "the largest run's" if recipe else "the preset corpus's, not the table's; set data.path"
    notes.append(f"best.toml is the study that trains it. Its other settings are {whose}.")
    headline = (
        f"For {flops:.3g} FLOPs: width {best.width:,} and {best.layers} layers, which is "
        f"{best.parameters:,.0f} parameters, on {best.tokens:,.0f} tokens. The loss should be "
        f"{best.predicted:.3f} (95% interval {best.low:.3f} to {best.high:.3f})."
    )
    if answer.is_far(table, best, flops):
        headline += " Warning: do not trust this. So far from its data, a law can be absurd."
    caption = "The best shape, and others that are as good within the margin."
    return [
        *(Heading("The answer"), Paragraph(headline, strong=True), Bullets(notes)),
        *(Table("shapes", _shown(listed), caption), figure),
    ], files


def _fastest(listed: pd.DataFrame, target: str) -> str:
    def quickest(column: str) -> str:
        if listed[column].max() < 1.02 * listed[column].min():
            return "all are within 2%"
        row = listed.loc[listed[column].idxmin()]
        return f"it is width {row.width:,} with {row.layers} layers"

    source = listed.source.iloc[0]
    to_train = "a formula cannot tell equal FLOPs apart"
    if "formula" not in source:
        to_train = quickest("least_chip_hours")
    words = (
        f"The fastest on {target}, by lower bounds ({source}): to train, {to_train}; to write a "
        f"token, {quickest('least_token_ms')}."
    )
    if not listed.fits.all():
        words += " Not all fit as they are set; `wideattn plan --target` names a remedy."
    return words


_SHOWN = {
    **{name: (name, "{:,.0f}") for name in tables.OF_A_MODEL},
    **{name: (name, "{:.3f}") for name in ("predicted", "low", "high")},
    "share_as_good": ("as good when resampled", "{:.0%}"),
    "least_chip_hours": ("chip-hours, at least", "{:.3g}"),
    "least_token_ms": ("token, ms, at least", "{:.3g}"),
}


def _shown(rows: pd.DataFrame) -> pd.DataFrame:
    present = ((rows[column], *how) for column, how in _SHOWN.items() if column in rows)
    return pd.DataFrame({heading: values.map(form.format) for values, heading, form in present})
