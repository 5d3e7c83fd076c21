"""The kept scores of models that are compared, as arrays over the items that all of them share."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from wideattn.config.schema import CompareConfig
from wideattn.results.entries import Entry
from wideattn.results.findings import Findings
from wideattn.store.scored import PROBES, Model, Scored, Test

COPYING = "copying"
_MARGIN = 0.01  # a point of accuracy, or a hundredth of a nat

BySeed = dict[int | None, Float[np.ndarray, " items"]]


class Contender(NamedTuple):
    """A shape with its seeds, or one model that stands for itself, under the seed None."""

    name: str
    models: dict[int | None, Model]
    entry: Entry | None = None

    @property
    def stands_alone(self) -> bool:
        return None in self.models or bool(self.entry and self.entry.stands_alone)


class Group(NamedTuple):
    """Contenders that are compared with the first."""

    contenders: list[Contender]
    label: str = ""
    compare: CompareConfig = CompareConfig()
    """For a corpus or a table, which is scored as the runs' own test split is."""
    has_learned: bool = True
    """Any of them beats its task's floor, which there stands in for chance."""


@dataclass(frozen=True)
class Measure:
    """One test within one group."""

    test: str
    group: Group
    scores: dict[str, BySeed]
    """By contender."""
    chance: Float[np.ndarray, " items"] | None = None
    metric: str = "accuracy"
    margin: float = _MARGIN
    family: str | None = None
    unit: str = "item"
    items: Int[np.ndarray, " items"] | None = None
    """Of a test set, their numbers in its file."""
    in_train: int | None = None
    """The items that were left out as training text, if that is known."""
    others: dict[str, dict[str, BySeed]] = field(default_factory=dict)
    """Further columns, as `scores`."""
    paradigms: Sequence["Measure"] = ()
    """Those that it sums up."""

    @property
    def unscored(self) -> list[str]:
        """The group's models that lack it, such as a run that was trained afresh since."""
        return [
            model.name
            for contender in self.group.contenders
            for seed, model in contender.models.items()
            if seed not in self.scores.get(contender.name, ())
        ]


def groups_of(findings: Findings, prefix: str = "") -> list[Group]:
    """A group for each point of the sweep. `prefix` tells the runs of several studies apart."""

    def contender(entry: Entry) -> Contender:
        models: dict[int | None, Model] = {
            seed: Model.of(one.folder, prefix + one.run.name) for seed, one in entry.seeds.items()
        }
        return Contender(str(entry.shape), models, entry)

    return [
        Group(
            list(map(contender, sorted(point.entries, key=lambda e: e is not point.reference))),
            prefix + point.label if point.label else prefix.removesuffix("/"),
            findings.study.compare,
            any(map(point.learned, point.entries)),
        )
        for point in findings.points
    ]


def measures(
    groups: Sequence[Group], scored: Scored, keys: Collection[str] | None = None
) -> list[Measure]:
    tests, found = scored.tests(keys), []
    for group in groups:
        own = [one for test in tests if (one := _of_test(test, group, scored))]
        found += [*own, *summed_up(own), *_copying(group, scored)]
    return found


def _of_test(test: Test, group: Group, scored: Scored) -> Measure | None:
    models = [(c.name, seed, model) for c in group.contenders for seed, model in c.models.items()]
    kept = {(name, seed): scored.get(model.key, test.key) for name, seed, model in models}
    if not (done := {key: one for key, one in kept.items() if one}):
        return None
    corpora = {model.corpus for _, _, model in models if model.corpus}
    seen = [scored.get(corpus, test.key) for corpus in corpora]
    in_train = {item for one in seen if one for item in one["items"]}
    is_known = bool(seen) and all(seen)
    # An item that one model's window cannot hold is left out for all.
    shared = ~np.isnan(np.array([one["score"] for one in done.values()], float)).any(0)
    if test.items:
        shared &= ~np.isin(test.items, list(in_train))
    if not shared.any():
        return None

    def column(name: str) -> dict[str, BySeed]:
        found: dict[str, BySeed] = {}
        for (contender, seed), one in done.items():
            found.setdefault(contender, {})[seed] = np.array(one[name], float)[shared]
        return found

    if not test.items:
        count = max(one["count"] for one in seen if one) if is_known else None
        judged = group.compare.model_dump(include={"metric", "margin"})
        return Measure(test.name, group, column("score"), in_train=count, **judged)
    return Measure(
        test.name,
        group,
        column("score"),
        np.array(test.chance)[shared],
        family=test.family,
        items=np.array(test.items)[shared],
        in_train=len(in_train) if is_known else None,
        others={name: column(name) for name in ("log_probability", "normalised")},
    )


def summed_up(own: Sequence[Measure]) -> Iterator[Measure]:
    """Each folder as one test. A paradigm's items share a template, so the paradigm is the unit."""
    for family in dict.fromkeys(one.family for one in own if one.family):
        members = [one for one in own if one.family == family]
        counts = [one.in_train for one in members]
        yield Measure(
            family,
            members[0].group,
            _by_paradigm([one.scores for one in members]),
            np.array([np.mean(one.chance) for one in members if one.chance is not None]),
            unit="paradigm",
            paradigms=members,
            in_train=None if None in counts else sum(filter(None, counts)),
            others={k: _by_paradigm([one.others[k] for one in members]) for k in members[0].others},
        )


def _by_paradigm(each: list[dict[str, BySeed]]) -> dict[str, BySeed]:
    """The mean on each paradigm, of the runs that have been scored on all of them."""
    found: dict[str, BySeed] = {}
    for name, by_seed in each[0].items():
        for seed in by_seed:
            if all(seed in one.get(name, ()) for one in each):
                means = [one[name][seed].mean() for one in each]
                found.setdefault(name, {})[seed] = np.array(means)
    return found


def probes_of(contender: Contender, scored: Scored) -> dict[int | None, dict[str, Any]]:
    runs = contender.entry.seeds if contender.entry else {}
    each = {
        seed: one.result.get("probes") or scored.get(contender.models[seed].key, PROBES)
        for seed, one in runs.items()
    }
    return {seed: one for seed, one in each.items() if one}


def _copying(group: Group, scored: Scored) -> Iterator[Measure]:
    scores: dict[str, BySeed] = {}
    for contender in group.contenders:
        for seed, probes in probes_of(contender, scored).items():
            scores.setdefault(contender.name, {})[seed] = np.array(probes[COPYING])
            nothing = np.zeros(len(probes[COPYING]))
    if scores:
        yield Measure(COPYING, group, scores, nothing, metric=COPYING, unit="string")
