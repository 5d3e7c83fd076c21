"""The findings in words."""

import math
from collections import defaultdict
from collections.abc import Iterator

from wideattn.config.blind_spots import blind_spots
from wideattn.data.metrics import Metric
from wideattn.report.render.document import Block, Bullets, Paragraph
from wideattn.report.sections import collapse
from wideattn.results import coverage, records
from wideattn.results.entries import Comparison, Entry
from wideattn.results.findings import Findings, Point
from wideattn.results.recommendation import standing
from wideattn.results.statistics import Estimate
from wideattn.system.console import some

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
    return findings.metric.amount(findings.study.compare.margin)


def verdict(findings: Findings) -> list[Block]:
    blocks: list[Block] = []
    if findings.unlike:
        differing = " and ".join(findings.unlike)
        words = f"This verdict is not final: it pools runs that differ in {differing}."
        blocks.append(Paragraph(words, strong=True))
    if any(findings.rates_at_an_edge):
        words = "This verdict is not final: a shape may have a better learning rate than was tried."
        blocks.append(Paragraph(words, strong=True))
    for point in findings.points:
        where = f"With {point.label}: " if point.settings else ""
        blocks.append(Paragraph(where + _headline(point, findings), strong=True))
        details = [_sentence(one, point, findings) for one in point.comparisons]
        details += [*_against_baselines(point, findings.metric), *_speed(point, findings)]
        blocks.append(Bullets([*details, *_within_budget(point, findings)]))
    if not findings.points:
        blocks.append(Paragraph("Every run failed, so there is nothing to compare.", strong=True))
    return [*blocks, *notes(findings)]


def notes(findings: Findings) -> list[Block]:
    """On the data, and on the runs."""
    read = [f"In reading the data: {note}" for note in reading_notes(findings)]
    failed = [one for one in findings.outcomes if not one.done]
    gaps = [f"{one.run.name} failed and is left out ({one.result['reason']})." for one in failed]
    gaps += [f"Not finished: {_some(findings.unfinished)}."] if findings.unfinished else []
    gaps += [f"Warning: {warning}" for warning in warnings(findings)]
    return [Bullets(items) for items in (read, gaps) if items]


def reading_notes(findings: Findings) -> list[str]:
    """All that was changed or left out, of the data and of a student's further texts."""
    every = [note for one in findings.outcomes for note in one.record["data"]["notes"]]
    return list(dict.fromkeys(every))


def _headline(point: Point, findings: Findings) -> str:
    reference, metric = point.reference_shape, findings.metric

    def named(*verdicts: str) -> str:
        return ", ".join(_with_its_cost(c) for c in point.comparisons if c.verdict in verdicts)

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


def _with_its_cost(comparison: Comparison) -> str:
    """A win that more of something may explain is not one at equal cost."""
    shape, more = str(comparison.entry.shape), comparison.advantages
    if not more:
        return shape
    if comparison.verdict == "worse":
        return f"{shape} (which had fewer {' and '.join(more)})"
    return f"{shape} (which had more {' and '.join(more)})"


def costs(comparison: Comparison) -> str:
    """Such as "1.36 times the weights, 1.20 times the FLOPs and the same tokens"."""
    *parts, last = (
        f"the same {name}" if f"{ratio:.2f}" == "1.00" else f"{ratio:#.3g} times the {name}"
        for name, ratio in comparison.ratios.items()
        if not math.isnan(ratio)  # as against a model that was not trained
    )
    return f"{', '.join(parts)} and {last}" if parts else last


def _sentence(comparison: Comparison, point: Point, findings: Findings) -> str:
    shape, difference = comparison.entry.shape, comparison.difference
    reference, metric = point.reference_shape, findings.metric
    if comparison.verdict == "not-learned":
        return f"{shape} has not learned: it does not beat the {point.floor}."
    if comparison.seeds == 0:
        return f"{shape} shares no finished seed with {reference}."
    amount = f"{metric.signed(difference.mean)} {metric.step}s"
    claim = f"{shape} {_RELATION[comparison.verdict]} {reference}: {amount}"
    if math.isnan(difference.low):
        return f"{claim}, with {costs(comparison)}. One seed gives no interval; add seeds."
    claim += f" (95% interval {interval(difference, metric)}), with {costs(comparison)}."
    if comparison.verdict != "inconclusive":
        return claim
    of_examples = max(difference.example_part, difference.least)
    remedy = "seeds" if difference.seed_part > of_examples else "test examples"
    return f"{claim} More {remedy} would narrow it most."


def _against_baselines(point: Point, metric: Metric) -> Iterator[str]:
    name, best = point.best_baseline
    baseline = f"the best baseline ({name}, {metric.with_unit(best.mean())})"
    ahead, level, behind = [], [], []
    for entry in point.entries:
        if entry.beats(best):
            ahead.append(str(entry.shape))
        elif entry.trails(best):
            gap = metric.number(abs(best.mean() - entry.test.mean))
            behind.append(f"{entry.shape} by {gap} {metric.step}s")
        else:
            level.append(f"{entry.shape}, at {metric.with_unit(entry.test.mean)}")
    if ahead:
        yield f"Ahead of {baseline}: {', '.join(ahead)}."
    else:
        yield f"No shape beats {baseline}."
    if level:
        tie = " Their tie may be a tie at the baseline." if len(level) > 1 else ""
        yield f"The test set cannot tell these from that baseline: {'; '.join(level)}.{tie}"
    if behind:
        yield f"Behind that baseline: {', '.join(behind)}."
    for name, costs in point.baseline_costs.items():
        yield (
            f"The baseline {name} takes {costs['latency_ms']:.3g} ms from a raw text to its label, "
            f"and {costs['size_mb']:.3g} MB."
        )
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
    if not findings.study.profile.budget_ms:
        return
    ms = findings.study.profile.budget_ms
    limit = f"the budget of {ms:g} ms (95th percentile, one full-length input)"
    by_standing: dict[str, list[Entry]] = defaultdict(list)
    for entry in point.entries:
        by_standing[standing(entry, findings)].append(entry)

    def timed(entry: Entry) -> str:
        median, tail = findings.latency(entry), findings.latency(entry, "latency_p95_ms")
        return f"{entry.shape}, at {tail:.3g} ms (median {median:.3g})"

    if inside := by_standing["within"]:
        best = max(inside, key=lambda entry: entry.merit)
        names = ", ".join(str(entry.shape) for entry in inside)
        but = "" if point.learned(best) else f", but it does not beat the {point.floor}"
        yield f"Within {limit}: {names}. The best on validation is {timed(best)}{but}."
    if unclear := by_standing["unclear"]:
        yield (
            f"The timings are too noisy to tell whether these are within {limit}: "
            f"{'; '.join(map(timed, unclear))}. Run `wideattn profile` on a quiet machine."
        )
    if not inside and not unclear and by_standing["over"]:
        quickest = min(by_standing["over"], key=lambda entry: findings.latency(entry) or 0)
        yield f"No shape is within {limit}. The quickest is {timed(quickest)}."
    if untimed := by_standing["untimed"]:
        yield f"Not timed, and so not held to {limit}: {', '.join(str(e.shape) for e in untimed)}."


def warnings(findings: Findings) -> Iterator[str]:
    """Why a result may mean less than it seems to."""
    yield from blind_spots(one.run for one in findings.outcomes)
    yield from collapse.warnings(records.correlations(findings))
    if any(point.has_labels and len(point.baselines) == 1 for point in findings.points):
        yield "no baseline but the commonest label has been fitted; `compare` fits them."
    of_texts = [point for point in findings.points if point.has_labels or "documents" in point.data]
    yield from dict.fromkeys(f"{gap}." for point in of_texts for gap in coverage.gaps(point.data))
    if findings.left_out:
        yield f"in the folder, but no longer listed by the study: {_some(findings.left_out)}."
    if edited := findings.edited_modules:
        yield f"{_some(edited)} changed after the runs were trained. --rerun trains them afresh."


def _some(names: list[str]) -> str:
    return some(names, most=6)
