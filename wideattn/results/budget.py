"""Whether a shape's 95th percentile of latency is within the budget, as far as timings tell."""

import math
from typing import Literal

from wideattn.results.findings import Entry, Findings

Standing = Literal["within", "over", "unclear", "untimed"]
# A model's work is the same in every call, so a tail this many medians long is the machine's.
_NOISY_TAIL = 2


def standing(entry: Entry, findings: Findings) -> Standing:
    budget, median = findings.study.profile.budget_ms, findings.latency(entry)
    if not budget:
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
