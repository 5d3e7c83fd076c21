"""Runs side by side: workers in processes of their own, which this one feeds and displays."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait

from wideattn.config.sweep import Run
from wideattn.parallel import machines, stopping
from wideattn.study.jobs import WorkerSpec
from wideattn.study.plan import Plan
from wideattn.study.tracking import News, StudyTracker
from wideattn.study.worker import Worker
from wideattn.system import console, processes
from wideattn.system.console import say, warn
from wideattn.system.errors import Stopped, WorkerDied
from wideattn.system.processes import Child

_CHECK_EVERY_SECONDS = 0.1


def train(runs: list[Run], workers: list[WorkerSpec], plan: Plan, tracker: StudyTracker) -> None:
    """Trains the runs in this order. A signal or a refusal has all workers save and end."""
    if len(workers) > 1:
        say(f"Training {len(workers)} runs at a time")
    with stopping.deferred() as check, console.bars() as bars, ExitStack() as children:
        pool = _Pool(runs, plan, tracker, bars)
        for spec in workers:
            child = children.enter_context(machines.child(spec.environment))
            if spec.cores:
                child.confine_to(spec.cores)
            child.call(_begin, plan, console.console.is_terminal, replies=False)
            pool.give_work(child)
        try:
            pool.follow(check)
        except (Stopped, Exception):
            pool.stop()
            raise
    if pool.lost:
        unbegun = f", and {pool.waiting} more run(s) did not begin" if pool.waiting else ""
        raise WorkerDied(
            f"{', '.join(pool.lost)} did not finish, since a worker died{unbegun}. Run the same "
            "command to go on; if memory ran out, with fewer --jobs."
        )


class _Pool:
    def __init__(
        self, runs: list[Run], plan: Plan, tracker: StudyTracker, bars: console.Bars
    ) -> None:
        self.lost: list[str] = []
        self._waiting = list(runs)
        self._plan, self._tracker, self._bars = plan, tracker, bars
        self._training: dict[Child, Run] = {}
        self._idle: list[Child] = []  # while all that wait need a run that is in training
        self._compiled: dict[Child, set[str]] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def give_work(self, child: Child) -> None:
        """A model that it has compiled, if one waits under the first two seeds that do."""
        possible = [run for run in self._waiting if self._have_ended(self._plan.prerequisites, run)]
        if not possible:
            if self._waiting:
                self._idle.append(child)
            else:
                child.close()  # which frees its memory
            for other in self._training if hasattr(os, "sched_getaffinity") else ():
                other.confine_to(os.sched_getaffinity(0))
            return
        compiled = self._compiled.setdefault(child, set())
        ready = [run for run in possible if self._have_ended(self._plan.shorter, run)] or possible
        soon = list(dict.fromkeys(run.seed for run in ready))[:2]
        run = next(
            (one for one in ready if one.seed in soon and one.model_name in compiled), ready[0]
        )
        self._waiting.remove(run)
        compiled.add(run.model_name)
        self._training[child] = run
        child.call(_complete, run)

    def _have_ended(self, earlier: dict[str, list[Run]], run: Run) -> bool:
        """Whether those have, which `earlier` lists for this run."""
        if not earlier.get(run.name):
            return True
        busy = [*self._training.values(), *self._waiting]
        return not any(one is other for one in earlier[run.name] for other in busy)

    def follow(self, check: Callable[[], None]) -> None:
        while self._training:
            ready = set(
                wait([x for one in self._training for x in one.sources], _CHECK_EVERY_SECONDS)
            )
            check()  # first, since Ctrl-C at a terminal ends the workers too
            for child in [one for one in self._training if ready & set(one.sources)]:
                self._listen_to(child)

    def _listen_to(self, child: Child) -> None:
        run = self._training[child]
        try:
            kind, value = child.receive()
        except WorkerDied as death:
            warn(f"the worker that trained {run.name} {death}")
            self.lost.append(run.name)
            self._take_off(child)
            return
        except Exception as error:
            error.add_note(f"That was {run.name}. To debug it in this process, use --jobs 1.")
            del self._training[child]
            raise
        if kind == "printed":
            say("\n".join(value))
        elif kind == "told":
            progress = value.progress
            self._bars.show(run.name, progress.step, progress.steps, self._tracker.listen(value))
        else:
            self._tracker.ended(run, value)
            self._idle.insert(0, child)
            self._take_off(child)

    def _take_off(self, child: Child) -> None:
        """Ends its run, for which others may have waited."""
        self._bars.remove(self._training.pop(child).name)
        idle, self._idle = [one for one in self._idle if one is child or one.is_alive], []
        for one in idle:
            self.give_work(one)

    def stop(self) -> None:
        for child in self._training:
            child.stop()
        for child in self._training:
            with suppress(Exception):  # it saves its run, and dies
                child.result(say)


# The rest runs in a worker's process.

_worker: Worker


def _begin(plan: Plan, parent_has_bars: bool) -> None:
    global _worker
    _worker = Worker(plan)
    if parent_has_bars:
        console.hide_progress()


def _complete(run: Run) -> str:
    return _worker.complete(run, _tell)


def _tell(news: News) -> str:
    processes.tell(news)
    return news.note
