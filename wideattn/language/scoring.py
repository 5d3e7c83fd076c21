"""One model on test sets, by the conventions of lm-evaluation-harness."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from wideattn.language.likelihood import Likelihood
from wideattn.language.models import LanguageModel
from wideattn.language.packing import Text
from wideattn.language.test_sets import Item, TestSet
from wideattn.system.console import progress, warn_unless_given
from wideattn.system.errors import UserError

Scores = dict[str, list[Any]]
"""Columns with a row an item, which is None if the model's window cannot hold its answers."""


def whole_text(item: Item) -> str:
    return item.context + _spaced(item.answers[item.right])


def _spaced(answer: str) -> str:
    return answer if answer[0].isspace() else f" {answer}"


def scored(
    model: LanguageModel, likelihood: Likelihood, sets: Sequence[TestSet]
) -> Iterator[tuple[TestSet, Scores]]:
    """Each set's scores as it is finished. One that does not fit is refused before any is begun."""
    encoded = [_fitting(model, one, _encoded(model, one.items)) for one in sets]
    last, done = likelihood.unembedding(model.weights), 0
    with progress(model.name, sum(len(one.items) for one in sets)) as update:
        for one, items in zip(sets, encoded, strict=True):

            def show(share: float, done: int = done, one: TestSet = one) -> None:
                update(done + int(share * len(one.items)), one.test.name)

            found = likelihood.of(model.weights, last, items, show)
            if not np.isfinite(found.log_probability).all():
                raise UserError(f"{model.name} gives {one.test.name} no finite probability.")
            ends = list(itertools.accumulate(map(len, items)))[:-1]
            each = map(_judged, one.items, *(np.split(column, ends) for column in found))
            columns = map(list, zip(*each, strict=True))
            yield one, dict(zip(("score", "normalised", "log_probability"), columns, strict=True))
            done += len(one.items)


def _judged(item: Item, log_probability: np.ndarray, is_greedy: np.ndarray) -> tuple[Any, ...]:
    if not len(log_probability):
        return None, None, None
    of_right = round(float(log_probability[item.right]), 6)
    if len(item.answers) == 1:
        return int(is_greedy[0]), int(is_greedy[0]), of_right

    def is_chosen(values: np.ndarray) -> int:
        """A tie with another answer is no choice, or the first of a pair would win it."""
        best = {item.answers[index] for index in np.flatnonzero(values == values.max())}
        return int(values.argmax() == item.right and len(best) == 1)

    letters = [len(_spaced(answer)) - 1 for answer in item.answers]
    return is_chosen(log_probability), is_chosen(log_probability / letters), of_right


def _encoded(model: LanguageModel, items: Sequence[Item]) -> list[list[Text]]:
    """An answer is tokenised with its context, whose trailing space it takes."""
    contexts = model.encode([item.context.rstrip() for item in items])
    wholes = iter(model.encode([i.context + _spaced(one) for i in items for one in i.answers]))
    found = []
    for item, own in zip(items, contexts, strict=True):
        context = (*model.start, *own.tolist()) if len(own) else (model.opening,)
        answers = [one[len(own) :].tolist() for one in itertools.islice(wholes, len(item.answers))]
        found.append([Text((*context, *answer), len(answer)) for answer in answers])
    return found


def _fitting(model: LanguageModel, one: TestSet, items: list[list[Text]]) -> list[list[Text]]:
    """The items within the window. A context loses its start, and an answer cannot."""
    window, file = model.model.architecture.length, one.test.source
    cut = [n for n, item in enumerate(items) if any(len(t.tokens) - 1 > window for t in item)]
    if cut:
        model.check_can_cut(f"{file}, {one.places[cut[0]]}")
    unfit = [n for n, item in enumerate(items) if not all(0 < t.scored <= window for t in item)]
    if unfit:
        tokens = max(text.scored for text in items[unfit[0]])
        fault = (
            f"a window of {window:,} tokens cannot hold the answers of {len(unfit):,} of the "
            f"{len(items):,} items of {file}. That of {one.places[unfit[0]]} has {tokens:,}"
        )
        if len(unfit) > len(items) / 2:
            raise UserError(
                f"{model.name} cannot take this test: {fault}. Leave the test out, or train with "
                "a larger data.length."
            )
        warn_unless_given(f"left out: {fault}")
    if shortened := len(set(cut) - set(unfit)):
        warn_unless_given(
            f"{shortened:,} of the {len(items):,} items of {file} lose the start of their "
            f"context to a window of {window:,} tokens"
        )
    left_out = set(unfit)
    return [
        [] if n in left_out else [Text(t.tokens[-window - 1 :], t.scored) for t in item]
        for n, item in enumerate(items)
    ]
