"""Training one run from wherever it stands, to the weights that are best on validation."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wideattn.data.batches import batches_for, padded_lengths
from wideattn.data.dataset import Dataset
from wideattn.data.examples import Batch
from wideattn.inference import evaluation
from wideattn.model.weights import Weights
from wideattn.parallel import hosts, stopping
from wideattn.store.run_folder import RunFolder
from wideattn.system.console import progress, say
from wideattn.system.errors import Diverged, Stopped, UserError
from wideattn.training.checkpoints import Checkpoints, Snapshot
from wideattn.training.history import History, OnMetrics
from wideattn.training.programs import Programs
from wideattn.training.spec import RunSpec
from wideattn.training.step import Metrics

_WRITE_EVERY_SECONDS = 30

Observer = Callable[[int, list[dict[str, Any]]], str]
"""Given the step and the metrics so far, it returns a note for the progress bar.

It is called before the first step, and then whenever steps have been taken and validated.
"""


class Start(NamedTuple):
    """Weights that were made for a run. It keeps them if training finds no better ones."""

    weights: Callable[[], Weights]
    validation: dict[str, float]

    @property
    def row(self) -> dict[str, Any]:
        return {"step": 0} | _named("validation", self.validation)


class Trained(NamedTuple):
    best: Weights
    chosen: dict[str, Any]
    """Their row of the metrics."""
    steps: int


def train(
    run: RunSpec,
    programs: Programs,
    data: Dataset,
    folder: RunFolder,
    observe: Observer,
    shorter: RunFolder | None = None,
    on_metrics: OnMetrics | None = None,
    start: Start | None = None,
) -> Trained:
    """The weights that are best on validation. The run may branch off a `shorter` one."""
    with stopping.deferred() as check, Checkpoints(folder.checkpoints) as checkpoints:
        if not run.train.steps:
            return _untrained(run, programs, data, checkpoints, start)
        snapshot = checkpoints.restore(programs.training.abstract_state)
        if snapshot:
            say(f"{run.name}: resuming from step {snapshot.state.step}")
        elif shorter:
            snapshot = _branch_off(shorter, folder, programs)
            say(f"{run.name}: branching off {shorter.name} at step {snapshot.state.step}")
        else:
            if start:
                state = programs.training.starting_from(start.weights())
            else:
                state = programs.initial_state(run.seed)
            snapshot = Snapshot(state, _copy(state.weights))
        step = int(snapshot.state.step)
        with History(folder, step, run.metric, on_metrics, start.row if start else None) as history:
            loop = _Loop(run, programs, data, folder.stable, history, checkpoints, check, snapshot)
            del snapshot  # or its best weights would be held beside every later best
            try:
                loop.to_the_end(observe)
            except Stopped:
                loop.save()
                history.announce()
                say(f"{run.name}: saved at step {loop.step}")
                raise
    assert history.best
    return Trained(loop.best, history.best, loop.step)


def _untrained(
    run: RunSpec, programs: Programs, data: Dataset, checkpoints: Checkpoints, start: Start | None
) -> Trained:
    weights = start.weights() if start else programs.pretrained_weights()
    if not start:
        scores, _ = evaluation.score(programs.inference, weights, data.validation, run.metric)
        start = Start(lambda: weights, scores)
    checkpoints.save_untrained(weights)
    return Trained(weights, start.row, 0)


def _branch_off(shorter: RunFolder, folder: RunFolder, programs: Programs) -> Snapshot:
    with Checkpoints(shorter.stable.checkpoints) as checkpoints:
        snapshot = checkpoints.restore(programs.training.abstract_state)
    if not snapshot:
        raise UserError(f"{shorter.stable.path} is damaged. Delete it, and run this again.")
    hosts.on_main(lambda: folder.write_metrics(shorter.stable.metrics()))
    return snapshot


@dataclass
class _Loop:
    run: RunSpec
    programs: Programs
    data: Dataset
    stable: RunFolder
    history: History
    checkpoints: Checkpoints
    check: Callable[[], None]
    snapshot: InitVar[Snapshot]

    def __post_init__(self, snapshot: Snapshot) -> None:
        self.training, self.config = self.programs.training, self.run.train
        self.state, self.best = snapshot
        self.step = int(self.state.step)
        self.unfetched: list[tuple[list[Batch], Metrics]] = []
        # Of the steps since the last pause, such as for validation.
        self.began, self.tokens = time.monotonic(), 0.0

    def to_the_end(self, observe: Observer) -> None:
        config, seed = self.config, self.run.seed
        scalars: tuple[Any, ...] = self.training.scalars(seed, float(config.learning_rate))
        if self.run.teacher:
            scalars += (self.programs.source_weights(),)
        steps, own = range(self.step, config.steps), self.programs.layout.own_rows(config.batch)
        self.validate_if_due()  # a stop may have cut one short
        self.keep_if_stable()
        lengths = padded_lengths(self.data.train, config, self.training.cpu_flops_a_position)
        for length in lengths if steps else ():
            self.training.program(length).compile()  # now, or the first steps would seem slow
            self.check()
        observe(self.step, self.history.rows)
        batches = batches_for(self.data, config, seed, steps, own, lengths)
        written = time.monotonic()
        pauses = config.eval_every, config.checkpoint_every, self.run.stable_steps or config.steps
        with progress(self.run.name, config.steps, self.step) as update:
            while self.step < config.steps:
                if config.patience and self.history.since_best >= config.patience:
                    break
                due = (every - self.step % every for every in pauses)
                some = itertools.islice(batches, min(self.training.steps_per_call, *due))
                for _, alike in itertools.groupby(some, lambda batch: batch["tokens"].shape):
                    self.advance(list(alike), scalars)
                self.validate_if_due()
                self.keep_if_stable()
                if self.step % config.checkpoint_every == 0:
                    self.save()
                elif time.monotonic() - written > _WRITE_EVERY_SECONDS:
                    self.history.try_to_write()
                    written = time.monotonic()
                self.history.announce()
                update(self.step, observe(self.step, self.history.rows))
                self.check()
        self.save()
        self.history.announce()

    def advance(self, batches: list[Batch], scalars: tuple[Any, ...]) -> None:
        if not self.unfetched:
            self.began, self.tokens = time.monotonic(), 0.0
        self.state, metrics = self.training.advance(self.state, batches, *scalars)
        self.step += len(batches)
        self.fetch()  # the call before this one, so that the device never waits
        self.unfetched.append((batches, metrics))

    def fetch(self) -> None:
        while self.unfetched:
            batches, metrics = self.unfetched.pop(0)
            columns = [np.asarray(one).ravel()[: len(batches)].tolist() for one in metrics.values()]
            for batch in batches:  # of which each host has its own rows
                own = batch["tokens"]
                self.tokens += int(np.count_nonzero(own)) * self.config.batch / len(own)
            speed = round(self.tokens / (time.monotonic() - self.began), 1)
            for values in zip(*columns, strict=True):
                row = {"step": len(self.history.rows) + 1} | dict(zip(metrics, values, strict=True))
                row["tokens_per_second"] = speed
                _check_finite("training", row["loss"], row["step"])
                self.history.rows.append(row)

    def validate_if_due(self) -> None:
        config, split = self.config, self.data.validation
        if self.step == 0 or (self.step % config.eval_every and self.step < config.steps):
            return
        self.fetch()
        row = self.history.rows[-1]
        if "validation_loss" not in row:
            inference, metric = self.programs.inference, self.run.metric
            scores, _ = evaluation.score(
                inference, self.state.weights, split, metric, lambda _: self.check()
            )
            scores.pop("accuracy_by_position", None)
            _check_finite("validation", scores["loss"], self.step)
            self.history.add_validation(_named("validation", scores))
        if row is self.history.best:
            self.best = _copy(self.state.weights)

    def keep_if_stable(self) -> None:
        """Keeps the state before the rate falls, for longer runs to branch off."""
        if self.step != self.run.stable_steps or hosts.on_main(self.stable.metrics_file.exists):
            return
        self.fetch()
        with Checkpoints(self.stable.checkpoints) as checkpoints:
            checkpoints.save(self.step, Snapshot(self.state, self.best))
        hosts.on_main(lambda: self.stable.write_metrics(self.history.rows))

    def save(self) -> None:
        self.fetch()
        self.history.write()
        self.checkpoints.save(self.step, Snapshot(self.state, self.best))


def _check_finite(kind: str, loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise Diverged(
            f"diverged: the {kind} loss is {loss} at step {step}; lower train.learning_rate"
        )


def _named(split: str, scores: dict[str, float]) -> dict[str, float]:
    return {f"{split}_{name}": value for name, value in scores.items()}


@jax.jit
def _copy(weights: Weights) -> Weights:
    """The next step uses up the state's own arrays."""
    return jax.tree.map(jnp.copy, weights)
