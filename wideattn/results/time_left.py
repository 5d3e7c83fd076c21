"""How long a study's training has left. Shapes differ greatly in cost, so each model is timed."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import fmean

from wideattn.results.status import RunStatus
from wideattn.store.progress import Progress, Workload


class TimeLeft:
    def __init__(self, statuses: Sequence[RunStatus]) -> None:
        self._statuses = statuses
        self._workloads: dict[str, Workload] = {}
        self._timed: dict[str, list[Progress]] = {}
        self._whole_run = cache(self._estimate_whole_run)
        for status in statuses:
            if status.progress:
                self._workloads |= status.progress.workloads
                if status.progress.step_seconds and status.model in status.progress.workloads:
                    self._timed.setdefault(status.model, []).append(status.progress)

    def steps(self, status: RunStatus) -> int | None:
        """A budget in epochs is known in steps only once a process has read the data."""
        if status.model in self._workloads:
            return self._workloads[status.model].steps
        train = status.run.study.train.at_length(status.run.study.data.positions)
        return None if train.epochs or status.run.reference else train.steps

    def of_run(self, status: RunStatus) -> float | None:
        """Its seconds left, or None while nothing has been timed."""
        if status.finished:
            return 0.0
        if status.model not in self._workloads or not self._timed:
            return None
        steps = self._workloads[status.model].steps
        if status.state == "running" and status.progress and status.progress.step_seconds:
            return status.progress.step_seconds * (steps - status.step)
        return self._whole_run(status.model) * (1 - max(status.step, status.shared_steps) / steps)

    def of_study(self) -> float | None:
        """Its seconds left, if as many runs go on training side by side as do now."""
        unfinished = [status for status in self._statuses if not status.finished]
        each = [seconds for seconds in map(self.of_run, unfinished) if seconds is not None]
        if len(each) < len(unfinished):
            return None
        if not each:
            return 0.0
        # A model is compiled once, for its first run.
        untried = {status.model for status in unfinished} - set(self._timed)
        startups = [
            max(one.startup_seconds or 0 for one in timed) for timed in self._timed.values()
        ]
        work = sum(each) + len(untried) * fmean(startups)
        workers = max(sum(status.state == "running" for status in unfinished), 1)
        return max(work / workers, *each)

    def _estimate_whole_run(self, model: str) -> float:
        if model not in self._timed:  # scale the timed model that is nearest in FLOPs
            flops = self._flops(model)
            nearest = min(self._timed, key=lambda other: abs(math.log(self._flops(other) / flops)))
            return self._whole_run(nearest) * flops / self._flops(nearest)
        # A study may have moved to another machine.
        latest = max(self._timed[model], key=lambda one: one.written)
        timed = [one for one in self._timed[model] if one.machine == latest.machine]
        # Whole runs include the test, and show how early `train.patience` ends them.
        if whole := [one.seconds for one in timed if one.seconds]:
            return fmean(whole)
        step_seconds = fmean(one.step_seconds for one in timed if one.step_seconds)
        return step_seconds * self._workloads[model].steps

    def _flops(self, model: str) -> int:
        workload = self._workloads[model]
        return max(workload.steps * workload.step_flops, 1)
