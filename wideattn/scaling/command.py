"""`wideattn scaling`: a law is fitted, checked, used, and written into a folder.

- `report.html`, `report.md`: The answer with all that qualifies it, then the law and its checks.
- `law.json`: `shape_matters` with its `shape_test`, the coefficients and their intervals, the
  errors on the held-out size, and in `notes` all that qualifies the answer. With `--flops`, `best`
  is the chosen shape with its `cache_mb` and `token_ms`, `binding` lists the limits that bind,
  and `cost_of_limits` is the share of the loss that they cost.
- `predictions.csv`: The rows of `--predict`, with `predicted`, `low` and `high`, which are empty
  for a row that is too far from the data. If they have a `loss`, the report gives the error and
  the coverage.
- `best.toml`: With `--flops`, the study that trains the best shape. It has the settings of the
  largest run, or for a CSV file those of the preset corpus, and holds only what differs from a
  preset. Once you edit it, the folder refuses another fit, as for any of its files.
- `shapes.csv`: With `--flops`, the shapes that are as good.
- `front.csv`, `shape.csv`, `valley.csv`, `fit.csv`, `compute.csv`: The numbers of the figures: loss
  against the time of a token, the test of shape, loss against shape at one budget, predicted
  against actual, and loss against compute.
"""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from wideattn.report.render import formats
from wideattn.report.render.document import Answer, Block, Bullets, Command, Folded, Paragraph
from wideattn.report.sections import law
from wideattn.results import ladder
from wideattn.results.law.fit import Fit
from wideattn.results.law.losses import Recipe
from wideattn.results.law.screening import screened
from wideattn.scaling import devices, figures, files, recipes, support, words
from wideattn.scaling.choice import FLAGS, Search
from wideattn.scaling.family import Family
from wideattn.store import storage
from wideattn.store.owned import Output
from wideattn.system.errors import UserError

_FEWEST_FLOPS, _MOST_FLOPS = 1e9, 1e30
_TABLES = ("predictions", "valley", "shapes", "front", "shape", "fit", "compute")
_OWN = ("law.json", "best.toml", "report.html", "report.md", *(f"{one}.csv" for one in _TABLES))
_MOST_PROFILES, _MOST_MARGIN = 3, 0.2


@dataclass(frozen=True)
class Question:
    """The command's options."""

    predict: str | None = None
    flops: float | None = None
    target: str | None = None
    margin: float = law.MARGIN
    max_parameters: float | None = None
    max_cache_mb: float | None = None
    max_token_ms: float | None = None
    context: int | None = None
    serve_tokens: float | None = None

    def __post_init__(self) -> None:
        if self.flops is not None and not _FEWEST_FLOPS <= self.flops <= _MOST_FLOPS:
            raise UserError(
                f"--flops is the FLOPs of one training run, from {_FEWEST_FLOPS:g} to "
                f"{_MOST_FLOPS:g}, and not {self.flops:g}."
            )
        if not 0 <= self.margin <= _MOST_MARGIN:
            raise UserError(f"--margin is a share of the loss, from 0 to {_MOST_MARGIN}.")
        amounts = {FLAGS[name]: most for name, most in self.limits.items()}
        amounts |= {"--context": self.context, "--serve-tokens": self.serve_tokens or None}  # type: ignore[dict-item]
        for flag, value in amounts.items():
            if value is not None and not 0 < value < math.inf:
                raise UserError(f"{flag} must be a positive number, and not {value:g}.")
        for flag, given in {**amounts, "--target": self.target}.items():
            if given and not self.flops:
                raise UserError(f"{flag} needs --flops, which says what is to be trained.")
        if self.max_token_ms and not self.target:
            raise UserError(f"--max-token-ms needs a --target, such as h100 or {devices.HERE}.")

    @property
    def limits(self) -> dict[str, float]:
        given = {name: getattr(self, f"max_{name}", None) for name in FLAGS}
        return {name: most for name, most in given.items() if most is not None}


@dataclass
class _Report:
    notes: list[str] = field(default_factory=list)
    """Those for the first screen."""
    method: list[str] = field(default_factory=list)
    more: list[Block] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    files: dict[str, Any] = field(default_factory=dict)
    """By name: tables and texts."""


def scaling(sources: Sequence[str], out: epath.Path, asked: Question) -> list[Block]:
    """Writes the folder `out`, and returns the start of the report."""
    device = devices.named(asked.target)
    _check_is_free(out, [*sources, *([asked.predict] if asked.predict else [])])
    losses = files.read(sources)
    fit, notes = screened(losses)
    rows = files.to_predict(storage.path_of(asked.predict), fit.table) if asked.predict else None
    files.check_one_source(pd.concat([fit.table, rows]))
    no_budget = ladder.why_no_budget(fit.table)
    if no_budget and (asked.flops or (rows is not None and not _has_known_budgets(fit, rows))):
        raise UserError(f"The law cannot speak of other budgets: {no_budget}. Add budgets.")

    report, recipe = _Report(), recipes.completed(losses.recipe, Family.of(fit.table))
    if asked.flops:
        answer = _answer(report, _search(fit, recipe, device, asked, asked.flops), asked)
        line = f"wideattn compare {shlex.quote(str(out / 'best.toml'))}"
        if not losses.recipe:
            report.method.append(
                "best.toml has the preset corpus's recipe, at the table's size of embedding."
            )
            line += " --set data.path=DOCUMENTS"
        answer = answer._replace(next_step=Command("To train it", line))
        report.more += filter(None, [law.figure(fit.effect)])
    else:
        answer = law.answer(fit, [], None)
    if not asked.flops and not no_budget:
        flops = ladder.flops_of(fit.table).max()
        line = shlex.join(["wideattn", "scaling", *sources, "--flops", f"{flops:.1e}"])
        answer = answer._replace(next_step=Command("To get the best shape for a budget", line))
        if len((search := _search(fit, recipe, device, asked, flops)).allowed):
            _valley(report, search, asked.margin)
    if rows is not None:
        predicted = report.files["predictions.csv"] = _predicted(fit, rows)
        report.more += filter(None, [answer.table if asked.flops else None])
        shown = words.table("predictions", predicted.head(10), "Ten rows at most.")
        answer = answer._replace(table=shown)
        report.notes.append(words.of_predictions(fit.table, predicted))
    report.method.append(law.held_out(fit))
    (report.method if asked.flops else report.notes).extend(law.qualifications(fit, asked.margin))
    report.notes += notes
    answer = answer._replace(qualifications=[*answer.qualifications, *report.notes])
    _write(out, report, fit, answer)
    return [
        Bullets(report.method),
        Paragraph(""),
        answer,
        Paragraph(f"Report: {out / 'report.html'}"),
    ]


def _has_known_budgets(fit: Fit, asked: pd.DataFrame) -> bool:
    if not fit.has_tokens:
        return ladder.tokens_follow(fit.table, asked)
    return bool(asked.tokens.between(fit.table.tokens.min(), fit.table.tokens.max()).all())


def _predicted(fit: Fit, rows: pd.DataFrame) -> pd.DataFrame:
    flops = ladder.flops_of(rows[["parameters", "tokens"]])
    is_near = support.supported(fit.table, rows) & flops.between(*support.budgets(fit.table))
    if not is_near.any():
        raise UserError(
            f"No row of --predict is near enough to the data. {words.how_far(fit.table, rows)}"
        )
    return rows.assign(**fit.predictions(rows[is_near]))


def _check_is_free(out: epath.Path, inputs: Sequence[str]) -> None:
    here = storage.absolute(out)
    given = [storage.absolute(storage.path_of(one)) for one in inputs]
    if lost := [file for file in given if file.parent == here and file.name in _OWN]:
        raise UserError(f"{lost[0]} would be written over. Choose another --out.")
    Output(out, "scaling").check(_OWN)


def _search(
    fit: Fit, recipe: Recipe, device: devices.Device, asked: Question, flops: float
) -> Search:
    context = asked.context or recipe.study.data.positions

    def on(device: devices.Device, limits: dict[str, float]) -> Search:
        memory = {"memory_gb": device.memory / 1e9} if device.memory < math.inf else {}
        return Search(fit, recipe, device, flops, context, limits | memory, asked.serve_tokens or 0)

    if asked.target != devices.HERE:
        return on(device, asked.limits)
    from wideattn.scaling import timing  # only this needs JAX

    # A byte's time depends on the size, and under a limit of time the size depends on that. So it
    # profiles at the answer's size until that stays.
    search = on(device, replace(asked, max_token_ms=None).limits)
    search.check()
    near = search.best
    for _ in range(_MOST_PROFILES):
        profiled_at = min(near.parameters, timing.LARGEST)
        search = on(timing.profiled(search.shapes, near, recipe, context), asked.limits)
        near = search.best if len(search.allowed) else search.fronts().iloc[0]  # the fastest
        if 2 / 3 < min(near.parameters, timing.LARGEST) / profiled_at < 3 / 2:
            break
    return search


def _answer(report: _Report, search: Search, asked: Question) -> Answer:
    search.check()
    valley = _valley(report, search, asked.margin)
    listed, fronts = search.shortlist(valley), search.fronts()
    best = listed.iloc[0]
    try:
        study = recipes.study_for(best, search.recipe)
    except UserError as error:
        raise UserError(
            f"--flops {search.flops:g} asks for a model that cannot be built: {error}"
        ) from None
    of_shape, *others = words.of_the_choice(search, valley, asked.margin)
    report.notes += [f"{law.matters(search.fit.effect)}. {of_shape}", *others]
    report.method.append(words.of_times(search))
    if asked.target and devices.is_a_cluster(asked.target):
        listed = listed.join(recipes.training(listed, search.recipe, asked.target))
        report.method.append(words.of_training(listed, asked.target))
    report.files |= {"shapes.csv": listed, "front.csv": fronts, "best.toml": recipes.as_toml(study)}
    report.facts["best"] = {"flops": search.flops, "context": search.context}
    report.facts["best"] |= best.drop("as_good").astype(float).to_dict()
    report.facts["binding"] = search.binding
    report.facts["cost_of_limits"] = search.cost_of_limits
    caption = "The choice, and then shapes that tie with it, from deep to wide."
    report.more.append(words.table("shapes", listed.drop(columns=["low", "high"]), caption))
    ends = [listed.index[0], listed.aspect_ratio.idxmin(), listed.aspect_ratio.idxmax()]
    brief = listed.loc[list(dict.fromkeys(ends))]
    brief = brief[["layers", "width", "predicted", "token_ms", "cache_mb"]]
    figure = figures.front(fronts, best, search.limits, search.device.name)
    return Answer(
        words.headline(search, best), figure, words.table("answer", brief, caption), [], None
    )


def _valley(report: _Report, search: Search, margin: float) -> pd.DataFrame:
    valley, table = search.valley(margin), search.fit.table
    report.files["valley.csv"] = valley
    if search.fit.effect.is_shown:
        report.more.append(figures.valley(valley, search.flops, table.width / table.layers))
    return valley


def _write(out: epath.Path, report: _Report, fit: Fit, answer: Answer) -> None:
    facts, table = fit.as_json(), fit.table.drop(columns=["size", "place"])
    fitted = table.assign(predicted=fit.law(table))
    for name, of_the_smaller in fit.of_the_smaller.items():
        fitted[f"held_out_{name}"] = np.where(fit.held_out, of_the_smaller(table), np.nan)
    fitted["held_out"] = fit.held_out
    compute = table[["model", "loss"]].assign(
        aspect_ratio=table.width / table.layers, flops=ladder.flops_of(table)
    )
    about = Paragraph(
        f"It is fitted to {facts['rows']:,} losses of {facts['models']} models, and is off by "
        f"{facts['mean_error']:.2%} on average. Parameters are all of a model's, with embeddings. "
        "They nearly follow from width and layers, so the exponents are far less certain than the "
        "predictions. law.json has their intervals."
    )
    blocks: list[Block] = [answer, Folded("What the answer rests on", [Bullets(report.method)])]
    if report.more:
        blocks.append(Folded("Loss against shape", report.more))
    checks = [figures.fit(fitted), figures.compute(compute)]
    blocks.append(Folded("The law and its check", [law.formula(fit), about, *checks]))

    facts |= report.facts | {"notes": [*report.notes, *report.method]}
    texts = {"law.json": storage.as_json(facts)}
    tables = {"fit.csv": fitted, "compute.csv": compute, "shape.csv": fit.effect.models}
    for name, content in (report.files | tables).items():
        texts[name] = content if isinstance(content, str) else storage.as_csv(content)
    Output(out, "scaling").write(texts | formats.files("A law of shape", blocks))
