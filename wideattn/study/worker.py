"""Taking runs to their results, one after another, in this process."""

import time
from contextlib import ExitStack
from functools import cache, partial

from wideattn.config import rates
from wideattn.config.sweep import Run
from wideattn.data import dataset
from wideattn.data.metrics import METRICS
from wideattn.data.task import Target
from wideattn.hf import kept
from wideattn.language.reshaping import choosing, writing
from wideattn.model import counts
from wideattn.parallel import hosts, kernel_choice
from wideattn.profiling import hardware, memory
from wideattn.store import storage
from wideattn.store.provenance import code_of, edited_modules
from wideattn.store.run_folder import PRETRAINED, TRAINING_HASHES, RunFolder, is_final
from wideattn.study import tracking
from wideattn.study.plan import Plan
from wideattn.system import allocator
from wideattn.system.errors import Diverged, RunFailed, UserError
from wideattn.training import loop, testing
from wideattn.training.history import OnMetrics
from wideattn.training.programs import Programs

_TO_FIT = "; raise train.accumulate, set model.remat, or use more devices"


class Worker:
    """A trainer of runs. It keeps each model's programs, so only a model's first run compiles."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._data = cache(dataset.load)
        self._programs: dict[str, Programs] = {}

    def __reduce__(self) -> tuple[type["Worker"], tuple[Plan]]:
        """In another process it begins afresh."""
        return Worker, (self._plan,)

    def programs(self, run: Run) -> Programs:
        if run.model_name not in self._programs:
            self._programs[run.model_name] = Programs(self._plan[run].spec)
        return self._programs[run.model_name]

    def complete(
        self, run: Run, listen: tracking.Listener, on_metrics: OnMetrics | None = None
    ) -> str:
        """Takes a run to its result, and says in a few words how that went."""
        plan, data = self._plan, self._data(run.study.data)
        folder, planned = plan.folder.run(run), plan[run]
        if data.fingerprint != planned.fingerprint or code_of(run) != planned.code:
            raise UserError(
                f"The data or the code of {run.name} has changed since the study began. Run the "
                "same command again, to go on with them as they are now."
            )
        with ExitStack() as held:
            hosts.on_main(partial(held.enter_context, folder.locked()))
            shorter = hosts.on_main(lambda: _to_branch_off(run, plan))
            if earlier := hosts.on_main(lambda: _begin(run, data, plan, shorter)):
                return f"{summary(earlier, run.is_trial)} (finished earlier)"
            began = time.monotonic()
            allocator.release_freed_memory()  # that of the last run
            watched = tracking.RunTracker(run, plan, listen)
            if hosts.is_main():
                held.enter_context(tracking.published(folder, watched.progress))
            spec, programs = planned.spec.of(run), self.programs(run)
            facts = _facts(programs)
            try:
                with memory.exhaustion_as_failure():
                    if spec.train.steps:
                        memory.check(memory.of_a_run(programs), programs, _TO_FIT)
                    devices = list(programs.layout.mesh.devices.flat)
                    data, of_data = spec.objective.prepared(plan.place(run, data), devices)
                    start, of_start = choosing.start_of(run, programs, data, plan.folder)
                    facts |= of_data | of_start
                    observe = _giving_up(run, plan, watched.observe)
                    trained = loop.train(
                        spec, programs, data, folder, observe, shorter, on_metrics, start
                    )
                    scores = testing.scores_of(spec, programs, data, folder, trained)
                    if spec.teacher:
                        scores["continuations"] = writing.samples(programs, trained.best, data)
                result = {"status": "done"} | scores
                watched.trained()
            except RunFailed as error:
                result = {"status": "failed", "failure": type(error).__name__, "reason": str(error)}
            hosts.on_main(lambda: folder.finish(result | facts))
        return f"{summary(result, run.is_trial)} ({time.monotonic() - began:.0f} s)"


def _giving_up(run: Run, plan: Plan, observe: loop.Observer) -> loop.Observer:
    """The observer, which also ends a hopeless trial. Under a curriculum the loss may well rise."""
    if not run.is_trial or run.study.train.curriculum:
        return observe
    leader, steps, checked = plan.leaders.get(run.name), run.study.train.steps, 0
    rows = hosts.on_main(lambda: plan.folder.run(leader).metrics() if leader else [])
    theirs = [row["loss"] for row in rows]

    def observing(step: int, rows: list[dict]) -> str:
        nonlocal checked
        if len(rows) >= checked + steps / 50:  # and not at every step, since it reads all rows
            checked = len(rows)
            if rates.is_hopeless([row["loss"] for row in rows], steps, theirs):
                raise Diverged(f"given up: by step {step} its loss has risen, or is far behind")
        return observe(step, rows)

    return observing


def _to_branch_off(run: Run, plan: Plan) -> RunFolder | None:
    """The longest of the shorter runs that has kept its stable phase, of the same data."""
    for folder in map(plan.folder.run, plan.shorter.get(run.name, ())):
        if folder.stable.metrics_file.exists():
            made = folder.record()
            is_alike = made["data"]["fingerprint"] == plan[run].fingerprint
            if is_alike and not edited_modules(run, made["code"]):
                return folder
    return None


def _begin(run: Run, data: dataset.Dataset, plan: Plan, shorter: RunFolder | None) -> dict | None:
    """The run's result, if it is not to be trained."""
    folder = plan.folder.run(run)
    result = folder.result()
    if is_final(result):
        return result
    if folder.metrics() and (metric := folder.study().compare.metric) != run.study.compare.metric:
        raise UserError(
            f"{run.name} has chosen its best weights by {metric} so far. Finish it with "
            f"compare.metric = {metric}, or train it afresh with --rerun {run.name}"
        )
    folder.reopen()
    record(run, data, plan, None if folder.saved_step() else shorter)
    return None


def record(run: Run, data: dataset.Dataset, plan: Plan, shorter: RunFolder | None = None) -> None:
    """Writes all that the run's folder needs to stand without the study and its data.

    A run that branches off a `shorter` one has been trained by that one's code too.
    """
    files: dict[str, str | bytes] = {}
    if data.words:
        files["vocabulary.json"] = storage.as_json(data.words)
    files |= data.tokeniser_files
    if data.task.text or data.target is Target.NEXT_TOKEN:
        files[TRAINING_HASHES] = data.train.text_keys.astype("<u8").tobytes()
    card, spec = data.card(), plan[run].spec
    if spec.source and spec.checkpoint:
        files[PRETRAINED] = kept.of(spec.checkpoint).model_dump_json()
    card["notes"] += data.as_notes(spec.objective.warnings(data, spec.train))
    code = [*(shorter.record()["code"] if shorter else []), plan[run].code]
    plan.folder.run(run).begin(run.study, card, code, spec.architecture.dtype, files)


def _facts(programs: Programs) -> dict:
    config = programs.architecture
    return {
        "parameters": counts.parameters(config),
        "embedding_parameters": counts.embedding_parameters(config),
        "block_weights": counts.block_weights(config),
        "forward_flops": counts.forward_flops(config, fast=False),
        "step_flops": programs.spec.step_flops,
        "depth": len(config.order),
        "dtype": config.dtype,
        "kernel": kernel_choice.used(config, programs.execution, training=True),
        "evaluation_kernel": kernel_choice.used(config, programs.execution, training=False),
        "device": programs.layout.device.device_kind,
        "processor": hardware.processor(),
        "devices": programs.layout.mesh.size,
        "mesh": str(programs.layout.sizes),
    }


def summary(result: dict, is_trial: bool) -> str:
    if result["status"] == "failed":
        return f"failed, {result['reason']}"
    metric, splits = result["metric"], ["validation"] if is_trial else ["validation", "test"]
    shown = METRICS[metric].with_unit
    return ", ".join(f"{split} {shown(result[f'{split}_{metric}'])}" for split in splits)
