"""Runs side by side: workers in processes of their own, which this one feeds and displays."""

import queue
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from wideattn.config.sweep import Run, model_key
from wideattn.parallel import jax_settings, stopping
from wideattn.study.jobs import WorkerSpec
from wideattn.study.plan import Plan
from wideattn.study.tracking import News, StudyTracker
from wideattn.study.worker import Worker
from wideattn.system import console, processes
from wideattn.system.console import say, warn
from wideattn.system.errors import Stopped, WorkerDied
from wideattn.system.processes import Child, Event, Events

_CHECK_EVERY_SECONDS = 0.1


def train(runs: list[Run], workers: list[WorkerSpec], plan: Plan, tracker: StudyTracker) -> None:
    """Trains the runs in this order. A signal or a refusal has all workers save and end."""
    say(f"Training {len(workers)} runs at a time")
    with stopping.deferred() as check, console.bars() as bars, ExitStack() as children:
        pool = _Pool(runs, plan, tracker, bars)
        for spec in workers:
            child = children.enter_context(Child(spec.environment, spec.cores, pool.events))
            child.call(_begin, plan, jax_settings.current(), console.console.is_terminal)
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
        self.events: Events = queue.SimpleQueue()
        self.lost: list[str] = []
        self._waiting = [(run, model_key(run)) for run in runs]
        self._plan, self._tracker, self._bars = plan, tracker, bars
        self._training: dict[Child, Run] = {}
        self._idle: list[Child] = []  # while only students wait, whose teachers are in training
        self._compiled: dict[Child, set[str]] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def give_work(self, child: Child) -> None:
        """A model that it has compiled, if one waits under the first two seeds that do."""
        possible = [one for one in self._waiting if self._have_ended(self._plan.teachers, one[0])]
        if not possible:
            if self._waiting:
                self._idle.append(child)
            else:
                child.close()  # which frees its memory
            for other in self._training:
                other.use_all_cores()
            return
        compiled = self._compiled.setdefault(child, set())
        ready = [
            one for one in possible if self._have_ended(self._plan.shorter, one[0])
        ] or possible
        soon = list(dict.fromkeys(run.seed for run, _ in ready))[:2]
        known = [(run, key) for run, key in ready if run.seed in soon and key in compiled]
        run, key = (known or ready)[0]
        self._waiting.remove((run, key))
        compiled.add(key)
        self._training[child] = run
        child.call(_complete, run)

    def _have_ended(self, earlier: dict[str, list[Run]], run: Run) -> bool:
        """Whether those have, which `earlier` lists for this run."""
        if not earlier.get(run.name):
            return True
        busy = [*self._training.values(), *(other for other, _ in self._waiting)]
        return not any(one is other for one in earlier[run.name] for other in busy)

    def _wake(self) -> None:
        idle, self._idle = self._idle, []
        for child in idle:
            self.give_work(child)

    def follow(self, check: Callable[[], None]) -> None:
        while self._training:
            try:
                event = self.events.get(timeout=_CHECK_EVERY_SECONDS)
            except queue.Empty:
                event = None
            try:
                check()  # first, since Ctrl-C at a terminal ends the workers too
            except Stopped:
                if event:
                    self._wind_down(event)
                raise
            if event:
                self._handle(event)

    def _handle(self, event: Event) -> None:
        child, kind, value = event
        if kind == "printed":
            say(value)
        elif kind == "told":
            steps = self._plan[value.run].workload.steps
            self._bars.show(value.run.name, value.progress.step, steps, self._tracker.listen(value))
        elif kind == "refused":
            raise value
        elif kind == "crashed":
            name = self._training[child].name if child in self._training else "Starting"
            raise RuntimeError(
                f"{name} failed in its worker. To debug it in this process, use --jobs 1.\n{value}"
            )
        elif kind == "returned" and value is not None:  # `_begin` returns None
            self._tracker.ended(self._take_off(child), value)
            self.give_work(child)
            self._wake()
        elif kind == "ended" and child in self._idle:
            self._idle.remove(child)
        elif kind == "ended" and child in self._training:
            name = self._take_off(child).name
            warn(f"the worker that trained {name} {processes.how_it_ended(value)}")
            self.lost.append(name)
            self._wake()

    def _take_off(self, child: Child) -> Run:
        run = self._training.pop(child)
        self._bars.remove(run.name)
        return run

    def stop(self) -> None:
        for child in self._training:
            child.stop()
        while self._training:
            self._wind_down(self.events.get())

    def _wind_down(self, event: Event) -> None:
        if event.kind == "printed":
            say(event.value)
        elif event.kind == "ended":
            self._training.pop(event.child, None)
        elif event.kind != "told":  # between calls, where the signal may have found it too late
            event.child.stop()


# The rest runs in a worker's process.

_worker: Worker


def _begin(plan: Plan, settings: dict[str, Any], parent_has_bars: bool) -> None:
    global _worker
    _worker = Worker(plan)
    jax_settings.adopt(settings)
    if parent_has_bars:
        console.hide_progress()


def _complete(run: Run) -> str:
    return _worker.complete(run, _tell)


def _tell(news: News) -> str:
    processes.tell(news)
    return news.note
