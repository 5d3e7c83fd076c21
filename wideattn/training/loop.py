"""Training one run from wherever it stands, and testing the weights chosen on validation."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wideattn.data.batches import batches_for, padded_lengths
from wideattn.data.dataset import Dataset
from wideattn.data.examples import Batch, Split
from wideattn.inference import diagnostics, evaluation, probes
from wideattn.model.weights import Weights
from wideattn.parallel import hosts, stopping
from wideattn.store.run_folder import RunFolder
from wideattn.system.console import progress, say, warn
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


def train(
    run: RunSpec,
    programs: Programs,
    data: Dataset,
    folder: RunFolder,
    observe: Observer,
    shorter: RunFolder | None = None,
    on_metrics: OnMetrics | None = None,
) -> dict[str, Any]:
    """The run's scores. Its test predictions are written too. It may branch off a `shorter` run."""
    with stopping.deferred() as check, Checkpoints(folder.checkpoints) as checkpoints:
        snapshot = checkpoints.restore(programs.training.abstract_state)
        if snapshot:
            say(f"{run.name}: resuming from step {snapshot.state.step}")
        elif shorter:
            snapshot = _branch_off(shorter, folder, programs)
            say(f"{run.name}: branching off {shorter.name} at step {snapshot.state.step}")
        else:
            state = programs.initial_state(run.seed)
            snapshot = Snapshot(state, _copy(state.weights))
        metric = run.metric
        with History(folder, int(snapshot.state.step), metric, on_metrics) as history:
            loop = _Loop(run, programs, data, folder.stable, history, checkpoints, check, snapshot)
            try:
                loop.to_the_end(observe)
            except Stopped:
                loop.save()
                history.announce()
                say(f"{run.name}: saved at step {loop.step}")
                raise

        def tested(examples: int) -> None:
            update(examples)
            check()

        inference = programs.inference
        temperature = evaluation.fitted_temperature(inference, loop.best, data.validation)
        with progress(f"{run.name} test", len(data.test)) as update:
            test = evaluation.score(inference, loop.best, data.test, metric, tested, temperature)
        probed = probes.measured(inference, loop.best, data)
    hosts.on_main(lambda: folder.write_predictions(test.examples))
    del snapshot, loop.state  # makes room for the initial state
    chosen = history.best
    assert chosen
    return {
        "metric": metric,
        "steps": loop.step,
        "best_step": chosen["step"],
        **{name: value for name, value in chosen.items() if name.startswith("validation_")},
        **_named("test", test.scores),
        "test_examples": len(data.test),
        "temperature": temperature,
        "likeness": _token_correlation(run, programs, loop.best, data.validation),
        **({"probes": probed} if probed else {}),
    }


def _branch_off(shorter: RunFolder, folder: RunFolder, programs: Programs) -> Snapshot:
    with Checkpoints(shorter.stable.checkpoints) as checkpoints:
        snapshot = checkpoints.restore(programs.training.abstract_state)
    if not snapshot:
        raise UserError(f"{shorter.stable.path} is damaged. Delete it, and run this again.")
    hosts.on_main(lambda: folder.write_metrics(shorter.stable.metrics()))
    return snapshot


def _token_correlation(
    run: RunSpec, programs: Programs, best: Weights, split: Split
) -> dict | None:
    """A diagnostic, which must not cost a run its result."""
    tokens = split.tokens(np.linspace(0, len(split) - 1, diagnostics.EXAMPLES, dtype=int))
    try:
        both = {"initial": programs.initial_state(run.seed).weights, "trained": best}
        return {when: programs.token_correlation(one, tokens) for when, one in both.items()}
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        warn(f"{run.name}: the tokens' correlation was not measured ({str(error)[:200]})")
        return None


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
        scalars = self.training.scalars(seed, float(config.learning_rate))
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

    def advance(self, batches: list[Batch], scalars: tuple[jax.Array, ...]) -> None:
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
