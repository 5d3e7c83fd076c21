"""Warnings that take both a run and its data: results that would look better than they are."""

from collections.abc import Iterator

from wideattn.config.sweep import Run
from wideattn.data.dataset import Dataset
from wideattn.data.task import Target
from wideattn.results import ladder
from wideattn.results.coverage import gaps
from wideattn.training.models import budget

_MOST_PASSES = 300


def cautions(run: Run, data: Dataset) -> Iterator[str]:
    task, train = data.task, budget(run)
    if data.target is Target.LABEL or task.is_corpus:
        yield from gaps(data.card())
    passes = train.steps * train.batch / len(data.train)
    if task.is_corpus and passes > ladder.MOST_PASSES:
        yield (
            f"training passes over the corpus {passes:,.3g} times. So often repeated, text is "
            "worth less than new text, which can change the order of the shapes. "
            "Lower train.tokens, or bring more documents"
        )
    elif passes > _MOST_PASSES and not (task.fresh or train.patience or train.teacher):
        yield (
            f"training passes over the {len(data.train):,} examples {passes:,.0f} times, so a "
            "model can learn them by heart, and shapes may differ only in how soon they do. "
            "Set train.epochs or train.patience, or bring more data"
        )
