"""Wide against deep across attention types and tasks, as in the wide-attention paper's table."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from wideattn.config.blind_spots import blind_spot
from wideattn.config.keys import show
from wideattn.config.sweep import as_columns, at_point, identity, parameter_budget, untuned
from wideattn.data.metrics import Metric
from wideattn.report.render.document import Block, Bullets, Heading, Table, counted
from wideattn.report.sections.verdict import interval
from wideattn.results.entries import Entry
from wideattn.results.findings import Findings, Point
from wideattn.results.statistics import Estimate
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

PAPER_TASKS = ("imdb-byte", "imdb-word", "listops", "matching")
DEPARTURES = (
    "validation is held out of train; padding leaks into no result; each attention type follows "
    "its own paper and not LRA's code; mean pooling leaves padding out; pairs have a CLS vector"
)


class _Cell(NamedTuple):
    """One attention type on one task."""

    task: str
    attention: str
    point: Point
    deep: Entry
    wide: Entry
    size: int
    """The budget of weights, or else those of the deep shape's blocks."""

    @property
    def is_blind(self) -> bool:
        return bool(blind_spot(self.deep.run) or blind_spot(self.wide.run))

    @property
    def test_set(self) -> tuple[str, str]:
        """A key of its labels in order, which stay when only the tokens or train differ."""
        key = self.point.data["fingerprint"]
        if self.point.has_labels:
            key = digest(self.deep.best_on_validation.predictions.label.tolist())
        return key, self.deep.run.study.compare.metric


def across(studies: Sequence[Findings]) -> list[Block]:
    cells, gaps, metric = [], [], studies[0].metric
    if any(findings.metric.unit != metric.unit for findings in studies):
        raise UserError("Bits per byte and accuracy have no mean. Report those studies apart.")
    for findings in studies:
        for point in findings.points:
            deep, wide = point.entries[0], point.entries[-1]
            task, attention = _task(findings, point, studies), deep.run.study.model.attention
            if (deep.shape, wide.shape) == (point.family[0], point.family[-1]) and deep is not wide:
                size = parameter_budget(at_point(findings.study, point.settings))
                cells.append(_Cell(task, attention, point, deep, wide, size))
            else:
                gaps.append(f"{attention} on {task}")
    if not cells:
        return []
    failed = [f"{f.study.name}/{o.run.name}" for f in studies for o in f.outcomes if not o.done]
    caption = (
        f"Test scores in {metric.unit} of each study's deepest and widest shape, and wide minus "
        f"deep in {metric.step}s, with 95% intervals corrected for "
        f"{counted(len(cells), 'comparison')}. "
        f"Failed runs: {', '.join(failed) or 'none'}. "
        f"Unfinished runs: {sum(len(f.unfinished) for f in studies)}. "
        f"Without both shapes: {', '.join(gaps) or 'none'}."
    )
    missing = [task for task in PAPER_TASKS if all(f.study.data.task != task for f in studies)]
    if len(missing) < len(PAPER_TASKS):
        caption += (
            " This is a re-implementation of Brown et al. (arXiv 2210.00640), at these studies' "
            f"own sizes. Departures: {DEPARTURES}. "
            f"Tasks of the paper that are missing: {', '.join(missing) or 'none'}."
        )
    if any(cell.is_blind for cell in cells):
        caption += " A blind spot is a case in which the type's mechanism never runs"
        reads_cls = any(cell.deep.run.study.model.pool == "cls" for cell in cells)
        caption += ", or CLS sees few tokens." if reads_cls else "."
    table = pd.DataFrame(_row(cell, len(cells), metric) for cell in cells)
    means = [line for size, own in _by_size(cells).items() for line in _means(own, size, metric)]
    if len({frozenset(entry.seeds) for cell in cells for entry in (cell.deep, cell.wide)}) > 1:
        means.append("On each test set, these means use only the seeds that every case finished.")
    blocks: list[Block] = [Heading("Across types and tasks"), Bullets(means)]
    return [*blocks, Table("wide-and-deep", table, caption), *_against_softmax(cells, metric)]


def _by_size(cells: list[_Cell]) -> dict[int | None, list[_Cell]]:
    """All cases together, unless a task comes in several sizes: the best shape depends on size."""
    sizes: dict[int | None, list[_Cell]] = {}
    for cell in cells:
        sizes.setdefault(cell.size, []).append(cell)
    tasks_and_sizes = {(cell.deep.run.study.data.task, cell.size) for cell in cells}
    tasks = {task for task, _ in tasks_and_sizes}
    return sizes if len(tasks_and_sizes) > len(tasks) else {None: cells}


def _means(cells: list[_Cell], size: int | None, metric: Metric) -> Iterator[str]:
    cases = counted(len(cells), "case") + (f" of {size:,} weights" if size else "")
    yield f"Over {cases}, wide minus deep is {_in_words(_overall(cells), metric)}."
    seeing = [cell for cell in cells if not cell.is_blind]
    if not seeing:
        yield "Every case has a blind spot."
    elif len(seeing) < len(cells):
        without = f"Without {counted(len(cells) - len(seeing), 'blind spot')}"
        yield f"{without}, it is {_in_words(_overall(seeing), metric)}."


def _task(findings: Findings, point: Point, studies: Sequence[Findings]) -> str:
    """The task's name, with whatever else is needed to tell the rows apart."""
    study = findings.study
    parts: list[str] = [study.data.task]
    if sum(other.study.data.task == study.data.task for other in studies) > 1:
        parts.append(findings.folder)
    parts += [
        f"{k} = {show(v)}" for k, v in as_columns(point.settings).items() if k != "model.attention"
    ]
    return ", ".join(parts)


def _row(cell: _Cell, comparisons: int, metric: Metric) -> dict[str, str]:
    paired = cell.wide.minus(cell.deep)
    difference = None if paired is None else cell.wide.estimate(paired, comparisons)
    notes = [f"{e.shape} not learned" for e in (cell.deep, cell.wide) if not cell.point.learned(e)]
    return {
        "task": cell.task,
        "attention": cell.attention,
        "shapes": f"{cell.deep.shape}, {cell.wide.shape}",
        "deep": metric.number(cell.deep.test.mean),
        "wide": metric.number(cell.wide.test.mean),
        "difference": metric.signed(difference.mean) if difference else "",
        "interval": interval(difference, metric) if difference else "",
        "note": ", ".join(["blind spot", *notes] if cell.is_blind else notes),
    }


def _overall(cells: list[_Cell]) -> Estimate | None:
    """Cases on one test set share their noise, so they are averaged first. Test sets do not."""
    parts = []
    for test_set in {cell.test_set for cell in cells}:
        own = [cell for cell in cells if cell.test_set == test_set]
        seeds = set.intersection(*(cell.wide.seeds.keys() & cell.deep.seeds.keys() for cell in own))
        if not seeds:
            return None
        paired = [c.wide.scores(sorted(seeds)) - c.deep.scores(sorted(seeds)) for c in own]
        parts.append(np.array(own[0].wide.estimate(np.mean(paired, 0))) * len(own) / len(cells))
    means, *half_widths = zip(*parts, strict=True)
    return Estimate(math.fsum(means), *(math.hypot(*each) for each in half_widths))


def _in_words(estimate: Estimate | None, metric: Metric) -> str:
    if estimate is None:
        return "unknown, since no seed finished in every case"
    ends = interval(estimate, metric)
    spread = f"95% interval {ends}" if ends else "one seed, no interval"
    return f"{metric.signed(estimate.mean)} {metric.step}s ({spread})"


def _against_softmax(cells: list[_Cell], metric: Metric) -> list[Block]:
    pairs = [
        (cell, entry, paired)
        for cell in cells
        for base in cells
        if cell.attention != base.attention == "softmax"
        and cell.point.data["fingerprint"] == base.point.data["fingerprint"]
        and cell.deep.run.study.compare.metric == base.deep.run.study.compare.metric
        for entry in cell.point.entries
        for other in base.point.entries
        if _same_but_attention(entry, other) and (paired := entry.minus(other)) is not None
    ]
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for cell, entry, paired in pairs:
        found = entry.estimate(paired, len(pairs))
        row = rows.setdefault(cell[:2], {"task": cell.task, "attention": cell.attention})
        ends = interval(found, metric) or "one seed"
        row[str(entry.shape)] = f"{metric.signed(found.mean)} ({ends})"
    caption = (
        f"Each type minus softmax at the same shape and settings, in {metric.step}s, with 95% "
        f"intervals corrected for {counted(len(pairs), 'comparison')}."
    )
    return [Table("against-softmax", pd.DataFrame(rows.values()), caption)] if rows else []


def _same_but_attention(a: Entry, b: Entry) -> bool:
    one, other = (untuned(identity(entry.run.study)) for entry in (a, b))
    own = ("model.attention", f"model.{a.run.study.model.attention}.")
    differing = (key for key in one if one[key] != other.get(key))
    return a.shape == b.shape and all(key == own[0] or key.startswith(own[1]) for key in differing)
