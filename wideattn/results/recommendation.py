"""Which model to use: a shape and its run, a baseline, or none yet."""

import itertools
import math
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from wideattn.results import choice, statistics
from wideattn.results.choice import Candidate
from wideattn.results.entries import Comparison, Entry, Outcome
from wideattn.results.findings import Findings, Point
from wideattn.results.teachers import taught_by_a_worse_run
from wideattn.results.tests.verdicts import against_the_loss
from wideattn.store import storage
from wideattn.system.console import some

_RERUN = "--rerun trains them afresh"
_CAVEAT = (
    "The choice was made on the test set's intervals, so its test score is a little flattered."
)


class Recommendation(NamedTuple):
    choice: str | None
    """A shape, or a baseline's name."""
    sentence: str
    outcome: Outcome | None = None
    needs: choice.Needs | None = None
    notes: tuple[str, ...] = ()
    """What qualifies the sentence."""
    point: Point | None = None
    """That of the sweep which it is for."""
    best_shape: Outcome | None = None
    """The best run of the shape that was best on validation, where a baseline is the choice."""
    pending: tuple[str, ...] = ()
    """Why the choice may yet change."""
    wider_margin: float | None = None
    """The least margin that would decide the study, or replace a source by a faster shape."""
    contradictions: tuple[str, ...] = ()
    """Differences that a test set shows, and the study's own score does not."""

    @property
    def qualifications(self) -> list[str]:
        found = [f"This is provisional: {'; '.join(self.pending)}."] if self.pending else []
        found += self.notes
        if self.contradictions:
            shown = some(self.contradictions, "; ", most=4)
            found.append(f"A test shows what the study's own score does not: {shown}.")
        return found

    @property
    def reason(self) -> str:
        return " ".join([self.sentence, *self.qualifications])

    def noting(self, note: str) -> "Recommendation":
        return self._replace(notes=(*self.notes, note))

    def as_json(self) -> dict[str, Any]:
        run, best = self.outcome, self.best_shape or self.outcome
        return {
            "choice": self.choice,
            "run": str(storage.absolute(run.folder.path)) if run else None,
            "reason": self.reason,
            "run_name": run.run.name if run else None,
            "needs": self.needs._asdict() if self.needs else None,
            "final": not self.pending,
            "pending": list(self.pending),
            "best_shape": str(best.run.shape) if best else None,
            "best_shape_run": str(storage.absolute(best.folder.path)) if best else None,
        }


Standing = Literal["within", "over", "unclear", "untimed"]
# A model's work is the same in every call, so a tail this many medians long is the machine's.
_NOISY_TAIL = 2


def standing(entry: Entry, findings: Findings) -> Standing:
    """Whether its 95th percentile of latency is within the budget, as far as timings tell."""
    budget, median = findings.study.profile.budget_ms, findings.latency(entry)
    if not budget or findings.study.train.heals:
        return "within"
    tail = findings.latency(entry, "latency_p95_ms")
    if median is None or tail is None:
        return "untimed"
    low, high = (findings.latency(entry, f"latency_p95_{end}_ms") for end in ("low", "high"))
    assert low is not None and high is not None
    if math.isnan(high):  # few calls give it no upper end
        high = _NOISY_TAIL * tail
    if high <= budget:
        return "within"
    if median > budget or (low > budget and tail < _NOISY_TAIL * median):
        return "over"
    return "unclear"


def recommend(findings: Findings) -> Recommendation:
    return _as_things_stand(findings)._replace(
        pending=tuple(_pending(findings)), contradictions=tuple(against_the_loss(findings))
    )


def _pending(findings: Findings) -> Iterator[str]:
    if findings.unfinished:
        yield f"{len(findings.unfinished):,} run(s) are unfinished"
    # A rate that tuning passed over is expected to fail now and then.
    rates = {e.run.model_name: e.run.point for e in findings.entries}
    failed = [
        f"{one.run.name} ({one.result['reason'].partition(':')[0]})"
        for one in findings.outcomes
        if not one.done and rates.get(one.run.model_name, one.run.point) == one.run.point
    ]
    if failed:
        yield f"these runs failed, and only the survivors are scored: {some(failed, most=6)}"
    if edges := list(findings.rates_at_an_edge):
        yield some(edges, most=3)
    for name, by_value in findings.unlike.items():
        groups = ", and ".join(f"{some(runs, most=3)} with {v}" for v, runs in by_value.items())
        yield f"the runs differ in {name}, which may explain a difference: {groups}; {_RERUN}"
    metric, runs = findings.study.compare.metric, [one.run for one in findings.outcomes]
    results = {one.run.name: one.result for one in findings.outcomes}
    if names := taught_by_a_worse_run(runs, results, metric):
        yield f"{some(names, most=6)} learned before a better run of their teacher; {_RERUN}"
    if names := [o.run.name for o in findings.outcomes if o.done and o.result["metric"] != metric]:
        words = findings.metric.words
        yield f"the weights of {some(names, most=6)} were not chosen by {words}; {_RERUN}"
    if any(standing(entry, findings) == "untimed" for entry in findings.entries):
        yield "profile.budget_ms is set, and not every shape is timed; run `wideattn profile`"


def _as_things_stand(findings: Findings) -> Recommendation:
    if not findings.points:
        return Recommendation(None, "Every run failed.")
    if findings.study.train.heals:
        return _of_reshaped(findings)
    if findings.profile is None and findings.study.profile.budget_ms:
        return Recommendation(None, "Nothing can be held to the budget before it is timed.")
    same_data = len({point.data["fingerprint"] for point in findings.points}) == 1
    if not same_data and len({point.scored for point in findings.points}) > 1:
        reason = "The sweep's points have different held-out examples, so see the verdict on each."
        return Recommendation(None, reason)
    point = max(findings.points, key=lambda one: _rank(one, findings))
    found = _at(point, findings)._replace(point=point)
    if found.choice and not found.outcome:
        best = max(_eligible(point, findings) or point.entries, key=lambda entry: entry.merit)
        score = findings.metric.with_unit(best.test.mean)
        named = f"The best shape on validation is {best.label}, which scores {score}."
        found = found.noting(named)._replace(best_shape=best.best_on_validation)
    if len(findings.points) == 1:
        return found
    return found.noting(f"This is for {point.label}, the sweep's best point on validation.")


def _of_reshaped(findings: Findings) -> Recommendation:
    """The fastest that is shown to be within the margin of its source, which may be that."""
    margin = findings.study.compare.margin
    name = PurePath(str(findings.study.model.pretrained)).name
    pairs = [(p, one) for p in findings.points for one in p.comparisons if one.other and one.seeds]
    is_timed = all(map(findings.token_cost, findings.entries))

    def cost(entry: Entry | None) -> float:
        assert entry
        return (findings.token_cost(entry) if is_timed else None) or entry.facts["forward_flops"]

    def trade(one: Comparison) -> str:
        gap = one.difference
        verb, sign = ("loses", 1) if gap.mean >= 0 else ("gains", -1)
        low, high = sorted([sign * gap.low, sign * gap.high])
        change = f"{verb} {abs(gap.mean):.3f} bits a byte (95% interval {low:.3f} to {high:.3f})"
        speed = f" and writes {cost(one.other) / cost(one.entry):.2f} times as fast"
        return change + speed if is_timed else change

    if not pairs:
        return Recommendation(None, f"No reshaped model can be compared with {name}.")
    faster = [(point, one) for point, one in pairs if cost(one.entry) < cost(one.other)]
    if within := [(point, one) for point, one in faster if one.difference.high <= margin]:
        point, best = min(within, key=lambda pair: cost(pair[1].entry))
        sentence = f"Use {best.entry.run.model_name}, which against {name} {trade(best)}."
        note = f"No faster shape is shown to be within compare.margin = {margin:g} bits a byte."
        run = best.entry.best_on_validation
        return Recommendation(str(run.run.shape), sentence, run, notes=(note, _CAVEAT), point=point)
    point, nearest = min(faster or pairs, key=lambda pair: pair[1].difference.high)
    assert nearest.other
    notes: tuple[str, ...] = (f"The nearest, {nearest.entry.run.model_name}, {trade(nearest)}.",)
    if faster:
        why = f"no faster shape is shown to be within {margin:g} bits a byte"
        notes += ("A new study that heals on more tokens may lose less.",)
    else:
        why = "no shape is faster"
    sentence = f"Keep {name}, since {why}."
    source = nearest.other.best_on_validation
    found = Recommendation(str(source.run.shape), sentence, source, notes=notes, point=point)
    return found._replace(wider_margin=nearest.difference.high) if faster else found


def _eligible(point: Point, findings: Findings) -> list[Entry]:
    learned = filter(point.learned, point.entries)
    return [entry for entry in learned if standing(entry, findings) == "within"]


def _rank(point: Point, findings: Findings) -> tuple[bool, float]:
    eligible = _eligible(point, findings)
    return bool(eligible), max(entry.merit for entry in eligible or point.entries)


def _baselines(point: Point, findings: Findings) -> list[str]:
    """The best that learned and is known to be within the budget, then any other timed ones."""
    if not point.has_labels:  # n-grams are a yardstick for a language model, and no stand-in
        return []
    sign, limit = findings.metric.sign, findings.study.profile.budget_ms
    floor, names = sign * point.baselines[point.floor], []
    for name, scores in point.baselines.items():
        tail = point.baseline_costs.get(name, {}).get("latency_p95_ms")
        in_time = not limit or (tail is not None and tail <= limit)
        if in_time and statistics.beats(sign * scores[None], floor):
            names.append(name)
    names.sort(key=lambda name: -sign * point.baselines[name].mean())
    return names[:1] + [name for name in names[1:] if name in point.baseline_costs]


def _at(point: Point, findings: Findings) -> Recommendation:
    entries, baselines = _eligible(point, findings), _baselines(point, findings)
    limit, metric = findings.study.profile.budget_ms, findings.metric
    within = f" within the budget of {limit:g} ms" if limit else ""
    if not entries:
        lack = f"no shape that learned is shown to be{within}"
        if not any(map(point.learned, point.entries)):
            lack = "no shape learned the task"
        if not baselines:
            notes = ("No baseline is shown to be within it either.",) if limit else ()
            return Recommendation(None, f"Nothing can be recommended, since {lack}.", notes=notes)
        score = metric.with_unit(point.baselines[baselines[0]].mean())
        sentence = f"Use the baseline, {baselines[0]}, which scores {score}, since {lack}."
        return Recommendation(baselines[0], sentence, notes=(_CAVEAT,))

    candidates, cheapest = _cheapest_first(entries, baselines, point, findings)
    margin = findings.study.compare.margin
    chosen = choice.choose(candidates, margin)
    close = f"shown to be at most {metric.amount(margin)} behind every other"
    if not chosen:
        return _undecided(candidates, findings, f"no model{within} is {close}")
    entry = next((entry for entry in entries if str(entry.shape) == chosen.name), None)
    name, run = (entry.label, entry.best_on_validation) if entry else (chosen.name, None)
    score = metric.with_unit(metric.sign * chosen.mean)
    opening = f"Use {name if entry else f'the baseline, {name}'}: it scores {score}, and"
    if len(candidates) == 1:
        which = f"{within} that learned" if len(point.entries) > 1 else " in this study"
        return Recommendation(chosen.name, f"{opening} is the only shape{which}.", run)
    rivals = [one for one in candidates if not choice.is_behind(one, candidates, margin)]
    reason = f"is the {cheapest} model{within} {close}"
    if len(rivals) == 1:  # so its cost played no part
        reason = f"every other model{within} is shown to be over {metric.amount(margin)} behind"
    found = Recommendation(chosen.name, f"{opening} {reason}.", run)
    cheaper = itertools.takewhile(lambda one: one is not chosen, rivals)
    if names := [one.name for one in cheaper]:
        found = found.noting(f"These cost less, but may be further behind: {', '.join(names)}.")
    if not entry and chosen.name not in point.baseline_costs:
        found = found.noting("So simple a baseline is not timed, and counts as the cheapest.")
    return found.noting(_CAVEAT)


def _cheapest_first(
    entries: list[Entry], baselines: list[str], point: Point, findings: Findings
) -> tuple[list[Candidate], str]:
    """The candidates, and the word for the first. An untimed baseline counts as cheapest."""
    sign, times = findings.metric.sign, list(map(findings.serving_ms, entries))
    is_timed, priced = all(times), []
    for entry, time in zip(entries, times, strict=True):
        scores = {seed: sign * one.scores for seed, one in entry.seeds.items()}
        cost = time if is_timed and time else entry.facts["step_flops"]
        candidate = Candidate(str(entry.shape), scores, entry.answers)
        priced.append(((cost, entry.shape.layers), candidate))
    for baseline in baselines:
        time = point.baseline_costs.get(baseline, {}).get("latency_ms", 0)
        scores = dict.fromkeys(findings.study.seeds, sign * point.baselines[baseline])
        priced.append(
            ((time if is_timed else 0, time), Candidate(baseline, scores, entries[0].answers))
        )
    priced.sort(key=lambda pair: pair[0])
    all_timed = is_timed and set(baselines) <= set(point.baseline_costs)
    return [candidate for _, candidate in priced], "quickest" if all_timed else "cheapest"


def _undecided(candidates: list[Candidate], findings: Findings, why: str) -> Recommendation:
    leader = max(candidates, key=lambda one: one.mean)
    needs = choice.needs(candidates, findings.study.compare.margin)
    sentence = f"This study cannot decide: {leader.name} has the best mean, but {why}."
    least = choice.least_margin(candidates)
    found = Recommendation(None, sentence, needs=needs, wider_margin=least if least > 0 else None)
    if not needs:
        remedy = "An interval takes two seeds that all shapes have finished, and three are better."
        if not findings.study.compare.margin:
            remedy += " A tie can be shown only if compare.margin is above 0."
        return found.noting(remedy)
    seeds = needs.seeds - min(len(one.by_seed) for one in candidates)
    examples = needs.examples - len(next(iter(leader.by_seed.values())))
    more = []
    if seeds > 0:
        more.append(f"{seeds:,} more seed{'' if seeds == 1 else 's'}")
    if examples > 0:
        more.append(f"{float(f'{examples:.2g}'):,.0f} more test examples")
    return found.noting(f"If the scores hold, about {' and '.join(more)} would decide it.")
