"""What the results of runs say of teachers: which one teaches, and what it adds to the cost."""

from collections.abc import Mapping
from typing import Any

from wideattn.config.order import prerequisites
from wideattn.config.sweep import Run
from wideattn.data.metrics import METRICS

Results = Mapping[str, dict[str, Any] | None]
"""By a run's name. A result is None until its run has ended."""


def training_flops(result: dict[str, Any]) -> float:
    """All that a run took, with its teacher's training and labelling."""
    teacher = result.get("teacher", {})
    of_teacher = teacher.get("training_flops", 0) + teacher.get("labelling_flops", 0)
    return float(result["steps"] * result["step_flops"] + of_teacher)


def best_on_validation(results: Results, metric: str) -> str | None:
    """The best of the runs that are done."""
    done = {name: one for name, one in results.items() if one and one["status"] == "done"}
    sign = METRICS[metric].sign
    return max(done, key=lambda name: sign * done[name][f"validation_{metric}"], default=None)


def taught_by_a_worse_run(runs: list[Run], results: Results, metric: str) -> list[str]:
    """Students whose teacher has since been beaten, as by another learning rate."""
    found = []
    for student, candidates in prerequisites(runs).items():
        best = best_on_validation({run.name: results[run.name] for run in candidates}, metric)
        result = results[student]
        if best and result and result["status"] == "done" and result["teacher"]["run"] != best:
            found.append(student)
    return found
