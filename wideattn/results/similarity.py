"""How alike each shape's tokens are, layer by layer."""

from typing import Any, NamedTuple

import numpy as np

from wideattn.results.findings import Findings


class Measured(NamedTuple):
    name: str
    when: str
    """Either "initial" or "trained"."""
    by_layer: dict[str, Any]
    """The correlation and the rank."""


def measured(findings: Findings) -> list[Measured]:
    """Means over the seeds."""
    found = []
    for point in findings.points:
        for entry in point.entries:
            name = ", ".join(filter(None, [str(entry.shape), point.label]))
            results = [one.result for one in entry.seeds.values() if one.result["likeness"]]
            if not results:
                continue
            for when in ("initial", "trained"):
                seeds = [result["likeness"][when] for result in results]
                means = {key: np.mean([seed[key] for seed in seeds], 0) for key in seeds[0]}
                found.append(Measured(name, when, means))
    return found
