"""An idea against a control: each point of a sweep against `compare.control`, shape by shape."""

from typing import Any, NamedTuple

from wideattn.config.keys import is_same
from wideattn.results.entries import Comparison, Entry, compared
from wideattn.results.findings import Findings, Point

Groups = list[tuple[Point, list[Comparison]]]


class Effect(NamedTuple):
    point: Point
    control: Point
    comparison: Comparison


def effects(findings: Findings) -> list[Effect]:
    """The differences from the control, paired by seed. All are corrected together."""
    control = findings.study.compare.control
    pairs = [
        (point, base, entry, other)
        for point, base in _against_control(findings.points, control)
        if point.scored == base.scored
        for entry in point.entries
        if (other := _counterpart(entry, point, base))
    ]
    margin = findings.study.compare.margin
    return [
        Effect(point, base, compared(entry, other, point.learned(entry), margin, len(pairs)))
        for point, base, entry, other in pairs
    ]


def by_point(findings: Findings) -> Groups:
    """The differences that have a seed in common, for each point that has any."""
    found = [effect for effect in effects(findings) if effect.comparison.seeds]
    each = [(p, [one.comparison for one in found if one.point is p]) for p in findings.points]
    return [(point, own) for point, own in each if own]


def unpaired(findings: Findings) -> list[str]:
    """The models that have no counterpart under the control, each with the reason."""
    found = []
    for point, base in _against_control(findings.points, findings.study.compare.control):
        if point.scored != base.scored:
            found.append(f"{point.label}, whose held-out examples are others")
        elif alone := [str(e.shape) for e in point.entries if not _counterpart(e, point, base)]:
            found.append(f"{', '.join(alone)} with {point.label}, of which the control has no run")
    return found


def _against_control(points: list[Point], control: dict[str, Any]) -> list[tuple[Point, Point]]:
    """Each other point, with the one that has the control's values and is otherwise alike."""

    def has(point: Point, values: dict[str, Any]) -> bool:
        # A point lacks the options of other attention types and blocks.
        return all(is_same(point.settings.get(key, value), value) for key, value in values.items())

    bases = [one for one in points if control.keys() <= one.settings.keys() and has(one, control)]
    others = [point for point in points if all(point is not base for base in bases)]
    return [
        (p, base) for p in others for base in bases if control and has(base, p.settings | control)
    ]


def _counterpart(entry: Entry, point: Point, base: Point) -> Entry | None:
    """The control's model in the same place: at equal weights, a block may get another shape."""
    shape = entry.shape
    if len(point.family) == len(base.family):
        shape = base.family[point.family.index(shape)]
    return next((other for other in base.entries if other.shape == shape), None)
