"""The losses that a law is fitted to, and how studies give them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from wideattn.config.keys import show
from wideattn.config.schema import Study
from wideattn.config.shapes import Proportions
from wideattn.config.sweep import identity
from wideattn.results import ladder
from wideattn.results.entries import Entry, Outcome
from wideattn.results.findings import Findings
from wideattn.results.records import size_of
from wideattn.system.console import some
from wideattn.system.errors import UserError

# Settings that a ladder may change from rung to rung. Any other makes another recipe.
_OF_A_RUNG = (
    *("hold", "width_multiple", "model.width", "model.mlp_dim", "model.classifier_dim"),
    *("train.steps", "train.epochs", "train.tokens", "train.learning_rate", "train.warmup"),
    *("train.batch", "train.eval_every"),
)


class Recipe(NamedTuple):
    """How the models of a law are built and trained."""

    study: Study
    proportions: Proportions
    corpus_tokens: float = math.inf


class Losses(NamedTuple):
    table: pd.DataFrame
    """A row a loss: width, layers, parameters, tokens, loss, model, size, its `place` in words, and
    flops if every row has them."""
    notes: list[str]
    """Whatever qualifies them, as sentences."""
    recipe: Recipe | None = None
    """That of the largest run, if the losses are from studies."""


def of_studies(studies: Sequence[Findings]) -> Losses:
    """The losses on validation of each shape's runs, at the rate that was chosen for it."""
    for found in studies:
        if found.study.compare.metric != "bits_per_byte":
            raise UserError(
                f"{found.folder} is not a study of language models, which a law is for."
            )
    if not (entries := [entry for found in studies for entry in found.entries]):
        raise UserError("Every run has failed.")
    _check_alike([outcome for entry in entries for outcome in entry.seeds.values()])
    outcomes = [outcome for entry in _best_trained(entries) for outcome in entry.seeds.values()]
    rows = [
        size_of(one)
        | {"parameters": one.result["parameters"], "loss": one.result["validation_loss"]}
        | {"model": f"{one.run.shape}, width {one.run.study.model.width}", "place": one.run.name}
        | {"size": one.run.point.get("parameters") or _held(one)}
        for one in outcomes
    ]
    table, notes = pd.DataFrame(rows), [note for found in studies for note in _notes(found)]
    largest = outcomes[int(table.flops.argmax())]
    study = largest.run.study
    corpus = largest.record["data"]["examples"]["train"] * study.data.positions
    if (passes := table.tokens.max() / corpus) > ladder.MOST_PASSES:
        notes.append(
            f"A run made {passes:.0f} passes over its text, and the law takes every token as new."
        )
    return Losses(table, notes, Recipe(study, studies[0].study.proportions, corpus))


def _notes(found: Findings) -> Iterator[str]:
    if ended := [*found.unfinished, *(one.run.name for one in found.outcomes if not one.done)]:
        yield f"Left out of {found.folder}, as unfinished or failed: {some(ended, most=6)}."
    if found.left_out:
        yield f"Left out, as {found.folder} no longer lists them: {some(found.left_out, most=6)}."
    for edge in found.rates_at_an_edge:
        yield f"In {found.folder}, {edge}."


def _held(outcome: Outcome) -> int:
    return outcome.result["parameters" if outcome.run.study.hold == "total" else "block_weights"]


def _best_trained(entries: Sequence[Entry]) -> list[Entry]:
    """Where one model and budget was trained in several ways, those of the best on validation."""
    by_model: dict[tuple, list[Entry]] = {}
    for entry in entries:
        size = size_of(entry.best_on_validation)
        key = entry.shape, size["width"], round(math.log(size["tokens"]), 2)
        by_model.setdefault(key, []).append(entry)
    kept = []
    for own in by_model.values():
        best = max(own, key=lambda entry: entry.merit).run.study.train
        kept += [entry for entry in own if entry.run.study.train == best]
    return kept


def _check_alike(outcomes: Sequence[Outcome]) -> None:
    first = outcomes[0]
    cards, recipe = [one.record["data"] for one in outcomes], identity(first.run.study)
    for one, card in zip(outcomes, cards, strict=True):
        both = f"{first.folder.path} and {one.folder.path}"
        if card.get("tokeniser") != cards[0].get("tokeniser"):
            raise UserError(f"{both} have different tokenisers, so their losses are not alike.")
        if card["scored"] != cards[0]["scored"]:
            raise UserError(f"{both} have different test sets, so their losses are not alike.")
        if card["examples"]["train"] != cards[0]["examples"]["train"]:
            raise UserError(
                f"{both} were trained on different data, so their losses are not alike."
            )
        for key, value in identity(one.run.study).items():
            if not key.startswith("data.") and key not in _OF_A_RUNG and value != recipe.get(key):
                raise UserError(
                    f"{both} differ in {key}, and a law is of one recipe. Give studies that differ "
                    "only in size, shape, budget, batch and learning rate. If a study sweeps it, "
                    f"run its `compare` again with one value: --set 'sweep.{key}=[{show(value)}]'"
                )
