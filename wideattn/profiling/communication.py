"""The collectives of a compiled program, read from its text, with loops counted out."""

import math
import re
from collections import Counter
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%?([\w.-]+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
# An asynchronous pair is counted at its end, whose result is the payload alone.
_COLLECTIVE = re.compile(
    r" = (.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-done)?\("
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


class Traffic(NamedTuple):
    """In one call of the program."""

    collectives: Counter[str]
    size: int
    """Bytes that they leave on one device. What crosses the wires depends on the algorithm."""

    def __str__(self) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in sorted(self.collectives.items()))


def traffic(text: str, only_in_loops: bool = False) -> Traffic:
    """A loop whose length is an argument, as that over tokens is, counts once."""
    found = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in found}
    counts: Counter[str] = Counter()
    size = 0

    def visit(name: str, times: int, seen: set[str], counted: bool) -> None:
        nonlocal size
        for line in bodies.get(name, "").splitlines():
            if collective := _COLLECTIVE.search(line):
                # A TPU spreads one collective over several fusions, each of which repeats it.
                chain = re.search(r'chain_id="(\d+)"', line)
                if counted and (not chain or chain[1] not in seen):
                    counts[collective[2]] += times
                    size += times * _bytes(collective[1])
                seen.update(chain.groups() if chain else ())
            elif loop := re.search(r"condition=%?([\w.-]+), body=%?([\w.-]+)", line):
                visit(loop[2], times * _trips(line, bodies[loop[1]]), set(), counted=True)
            elif call := re.search(r"(?:calls|to_apply)=%?([\w.-]+)", line):
                visit(call[1], times, seen, counted)

    visit(next(name for entry, name, _ in found if entry), 1, set(), counted=not only_in_loops)
    return Traffic(counts, size)


def _trips(loop: str, condition: str) -> int:
    """A scan counts up to a constant."""
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop)
    bound = known or re.search(r"constant\((\d+)\)", condition)
    return int(bound[1]) if bound else 1


def _bytes(arrays: str) -> int:
    return sum(
        int(bits or 8) // 8 * math.prod(int(size) for size in shape.split(",") if size)
        for bits, shape in _ARRAY.findall(arrays)
    )
