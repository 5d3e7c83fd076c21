"""The findings in words."""

import math
from collections.abc import Iterator

from wideattn.config.blind_spots import blind_spots
from wideattn.config.sweep import TUNED
from wideattn.metrics import Metric
from wideattn.report import collapse
from wideattn.report.document import Block, Bullets, Paragraph, counted
from wideattn.results import likeness
from wideattn.results.findings import Comparison, Entry, Findings, Point
from wideattn.results.statistics import Estimate

_RELATION = {
    "better": "is better than",
    "worse": "is worse than",
    "equivalent": "is equivalent to",
    "no-worse": "is no worse than",
    "inconclusive": "cannot be told from",
}


def interval(estimate: Estimate, metric: Metric) -> str:
    if math.isnan(estimate.low):
        return ""
    return f"{metric.signed(estimate.low)} to {metric.signed(estimate.high)}"


def margin(findings: Findings) -> str:
    return counted(findings.metric.scale * findings.study.compare.margin, findings.metric.step)


def verdict(findings: Findings) -> list[Block]:
    blocks: list[Block] = []
    for point in findings.points:
        where = f"With {point.label}: " if point.settings else ""
        blocks.append(Paragraph(where + _headline(point, findings), strong=True))
        if len(point.runs_by_code) > 1:
            blocks.append(Paragraph(_mixed_code(point), strong=True))
        details = [_sentence(one, point, findings) for one in point.comparisons]
        details += [*_against_baselines(point, findings.metric), *_speed(point, findings)]
        blocks.append(Bullets([*details, *_within_budget(point, findings)]))
    if not findings.points:
        blocks.append(Paragraph("Every run failed, so there is nothing to compare.", strong=True))
    if warnings := list(_warnings(findings)):
        blocks.append(Bullets([f"Warning: {warning}" for warning in warnings]))
    return blocks


def _mixed_code(point: Point) -> str:
    versions = "; another, ".join(map(_some, point.runs_by_code))
    return (
        "Warning: this pools runs made by different code, so a difference may be the code's and "
        f"not the shape's. One version trained {versions}. --rerun trains runs afresh."
    )


def _headline(point: Point, findings: Findings) -> str:
    reference, metric = findings.study.reference, findings.metric

    def named(*verdicts: str) -> str:
        return ", ".join(str(c.entry.shape) for c in point.comparisons if c.verdict in verdicts)

    if not any(map(point.learned, point.entries)):
        return "No shape learned the task, so this study says nothing of width and depth."
    if not point.reference:
        return f"The reference, {reference}, has no finished run to compare with."
    if not point.comparisons:
        return f"Only {reference} has results, so there is nothing to compare."
    clauses = {
        f"{metric.better.capitalize()} than {reference}": named("better"),
        f"At most {margin(findings)} behind {reference}": named("equivalent", "no-worse"),
        f"{metric.worse.capitalize()} than {reference}": named("worse"),
        f"This study cannot tell from {reference}": named("inconclusive"),
        "Did not learn": named("not-learned"),
    }
    if named("inconclusive") and sum(map(bool, clauses.values())) == 1:
        return f"Inconclusive: this study cannot say whether wide or deep is {metric.better}."
    return " ".join(f"{clause}: {shapes}." for clause, shapes in clauses.items() if shapes)


def _sentence(comparison: Comparison, point: Point, findings: Findings) -> str:
    shape, difference = comparison.entry.shape, comparison.difference
    reference, metric = findings.study.reference, findings.metric
    if comparison.verdict == "not-learned":
        return f"{shape} has not learned: it does not beat the {point.floor}."
    if comparison.seeds == 0:
        return f"{shape} shares no finished seed with {reference}."
    amount = f"{metric.signed(difference.mean)} {metric.step}s"
    claim = f"{shape} {_RELATION[comparison.verdict]} {reference}: {amount}"
    if math.isnan(difference.low):
        return f"{claim}. One seed gives no interval; add seeds."
    claim += f" (95% interval {interval(difference, metric)})."
    if comparison.verdict != "inconclusive":
        return claim
    remedy = "seeds" if difference.seed_part > difference.example_part else "test examples"
    return f"{claim} More {remedy} would narrow it most."


def _against_baselines(point: Point, metric: Metric) -> Iterator[str]:
    name, best = max(point.baselines.items(), key=lambda item: metric.sign * item[1].mean())
    baseline = f"the best baseline ({name}, {metric.with_unit(best.mean())})"
    if ahead := [str(entry.shape) for entry in point.entries if entry.beats(best)]:
        yield f"Ahead of {baseline}: {', '.join(ahead)}."
    else:
        yield f"No shape beats {baseline}, so a tie here may be a tie at the baseline."
    if point.reference and not point.learned(point.reference):
        yield f"The reference, {point.reference.shape}, does not beat the {point.floor}."


def _speed(point: Point, findings: Findings) -> Iterator[str]:
    for readout in ("fast", "full"):
        times = {e.shape: ms for e in point.entries if (ms := findings.cost(e, readout))}
        if point.reference and point.reference.shape in times and len(times) > 1:
            own = times.pop(point.reference.shape)
            quickest = min(times, key=times.__getitem__)
            yield (
                f"Inference at batch 1, {readout} readout: {quickest} takes "
                f"{times[quickest]:.3g} ms and {point.reference.shape} {own:.3g} ms, "
                f"{own / times[quickest]:.1f} times as long."
            )


def _within_budget(point: Point, findings: Findings) -> Iterator[str]:
    if not (budget := findings.study.profile.budget_ms):
        return
    column = "latency_p95_ms"
    costs = (
        findings.cost(e, "fast", column) or findings.cost(e, "full", column) for e in point.entries
    )
    timed = [(entry, ms) for entry, ms in zip(point.entries, costs, strict=True) if ms]
    limit = f"the budget of {budget:g} ms (95th percentile, batch 1)"
    if inside := [(entry, ms) for entry, ms in timed if ms <= budget]:
        best, ms = max(inside, key=lambda item: item[0].merit)
        names = ", ".join(str(entry.shape) for entry, _ in inside)
        but = "" if point.learned(best) else f", but it does not beat the {point.floor}"
        choice = f"The best on validation is {best.shape}, at {ms:.3g} ms{but}."
        yield f"Within {limit}: {names}. {choice}"
    elif timed:
        quickest, ms = min(timed, key=lambda item: item[1])
        yield f"No shape is within {limit}. The quickest is {quickest.shape}, at {ms:.3g} ms."
    else:
        yield f"No shape has been timed, so none can be held to {limit}."


def _warnings(findings: Findings) -> Iterator[str]:
    for one in findings.outcomes:
        if not one.done:
            yield f"{one.run.name} failed and is left out ({one.result['reason']})."
    yield from blind_spots(one.run for one in findings.outcomes)
    yield from collapse.warnings(likeness.measured(findings))
    if any(point.has_labels and len(point.baselines) == 1 for point in findings.points):
        yield "no baseline but the commonest label has been fitted; `compare` fits them."
    if findings.unfinished:
        yield f"not finished: {_some(findings.unfinished)}."
    if findings.left_out:
        yield f"in the folder, but no longer listed by the study: {_some(findings.left_out)}."
    if other := findings.made_by_other_code:
        yield (
            f"made by other model code or training code than this version's: {_some(other)}. "
            "--rerun retrains."
        )
    metric = findings.study.compare.metric
    if other := [o.run.name for o in findings.outcomes if o.result.get("metric", metric) != metric]:
        words = findings.metric.words
        yield f"weights were not chosen by {words}: {_some(other)}. --rerun retrains."
    for point in findings.points:
        for entry in point.entries:
            yield from _edge_of_grid(entry, point, findings.study.sweep.get(TUNED, []))


def _edge_of_grid(entry: Entry, point: Point, grid: list[float]) -> Iterator[str]:
    rate = entry.run.study.train.learning_rate
    if len(grid) > 1 and rate in (min(grid), max(grid)):
        where = f" with {point.label}" if point.settings else ""
        yield (
            f"the best learning rate of {entry.shape}{where}, {rate:g}, is at the edge of the "
            f"grid; try a {'lower' if rate == min(grid) else 'higher'} one."
        )


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
