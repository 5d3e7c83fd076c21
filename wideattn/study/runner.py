"""The main job: train every run, profile, report."""

import fnmatch
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import pandas as pd
from etils import epath

from wideattn import storage
from wideattn.config.blind_spots import blind_spots
from wideattn.config.data import DataConfig
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, distinct_models, expand, identity, model_key
from wideattn.console import say, warn
from wideattn.data import dataset
from wideattn.errors import DoesNotFit, RunFailed, UserError
from wideattn.metrics import METRICS
from wideattn.model import counts
from wideattn.model.attention import kernels
from wideattn.parallel import hosts, mesh
from wideattn.profiling import memory, profile
from wideattn.report import publish
from wideattn.results import findings, records
from wideattn.results.folder import StudyFolder
from wideattn.results.progress import Workload
from wideattn.runs import RunFolder
from wideattn.study import baselines
from wideattn.study.tracking import StudyTracker
from wideattn.training import loop, optimisers, stopping
from wideattn.training.models import budget, programs_for
from wideattn.training.programs import Programs


def compare(
    study: Study,
    out: epath.PathLike | None = None,
    *,
    rerun: Sequence[str] = (),
    shard: tuple[int, int] | None = None,
) -> pd.DataFrame:
    """Trains what is unfinished, profiles, writes the report, and returns results.csv.

    `rerun` names runs to train afresh, with wildcards: `["1x48-*"]`. With `shard = (i, n)`, it
    only trains every n-th run from the i-th, and returns the results of those.
    """
    folder, runs = StudyFolder.of(study, out), expand(study)
    afresh = _matching(runs, rerun)

    # Whatever can be refused is refused before anything is trained or overwritten.
    layouts = {model_key(run): mesh.layout_for(run) for run in distinct_models(runs)}
    mesh.devices_of(study.profile.device if study.profile.enabled else study.mesh.platform)
    hosts.on_main(lambda: folder.check(study))
    runs = runs[shard[0] :: shard[1]] if shard else runs
    configs = dict.fromkeys(run.study.data for run in runs)
    data = hosts.on_each(lambda: {config: dataset.load(config) for config in configs})
    programs = {
        model_key(run): programs_for(run, layouts[model_key(run)], budget(run))
        for run in distinct_models(runs)
    }
    for run in distinct_models(runs):
        optimisers.factory_of(run.study.train.optimiser)
    code = {model_key(run): run.code() for run in distinct_models(runs)}
    for spot in blind_spots(runs):
        warn(spot)

    _check_hosts_agree(study, data)
    hosts.on_main(lambda: _claim(folder, study, runs, afresh, data))
    if not all(hosts.gather((folder.path / "study.toml").exists())):
        raise UserError(f"Not every host sees {folder.path}. Give a shared folder or a gs:// path.")

    workloads = {key: _workload(one) for key, one in programs.items()}
    tracker = StudyTracker(folder, runs, workloads, "this shard" if shard else "the study")
    for number, run in enumerate(_seed_by_seed(runs, study.seeds), 1):
        stopping.check_hosts()
        place = folder.run(run)
        with ExitStack() as held:
            hosts.on_main(partial(held.enter_context, place.locked()))
            key = model_key(run)
            outcome = _complete(run, programs[key], data[run.study.data], place, code[key], tracker)
        line = f"[{number}/{len(runs)}] {run.name}: {outcome}"
        time_left = tracker.time_left()
        say(f"{line}; {time_left}" if time_left else line)

    if shard:
        say("This shard is done. When all are, the same command without --shard reports.")
        return hosts.on_main(lambda: records.results(findings.finished(folder, runs)))
    if study.profile.enabled:
        profile.ensure(study, folder, programs)
    hosts.on_main(lambda: folder.claim(study))  # another process may have listed other runs since
    return hosts.on_main(lambda: publish.report(folder))


def _seed_by_seed(runs: list[Run], seeds: Sequence[int]) -> list[Run]:
    """The order of training, in which a study that stops early has pairs to compare."""
    return sorted(runs, key=lambda run: seeds.index(run.seed))


def _workload(programs: Programs) -> Workload:
    train = programs.train
    return Workload(train.steps, counts.step_flops(programs.architecture, train.batch))


def _check_hosts_agree(study: Study, data: dict[DataConfig, dataset.Dataset]) -> None:
    own = identity(study), study.seeds, study.family, [one.fingerprint for one in data.values()]
    if any(other != own for other in hosts.gather(own)):
        raise UserError("The hosts were given different studies, or different data.")


def _claim(
    folder: StudyFolder,
    study: Study,
    runs: list[Run],
    afresh: set[str],
    data: dict[DataConfig, dataset.Dataset],
) -> None:
    started = [run for run in runs if folder.run(run).started]
    for run in started:
        with folder.run(run).locked():  # so that a process that is refused changes nothing
            if run.name not in afresh:
                folder.check_run(run, data[run.study.data].fingerprint)
    if any(run.name in afresh for run in started):
        folder.withdraw_report()
    # All at once, so that after a stop the plain command finishes the job.
    for run in started:
        if run.name in afresh:
            with folder.run(run).locked():
                folder.run(run).clear()
    folder.claim(study)
    _write_baselines(folder, data, study.compare.metric)


def _matching(runs: list[Run], patterns: Sequence[str]) -> set[str]:
    names, chosen = [run.name for run in runs], set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = fnmatch.filter(names, pattern) or fnmatch.filter(names, f"{pattern}-*")
        if not found:
            raise UserError(
                f'--rerun "{pattern}" matches no run. Give a name such as {names[0]}, '
                'a shape, or a pattern such as "*".'
            )
        chosen.update(found)
    return chosen


def _write_baselines(
    folder: StudyFolder, data: dict[DataConfig, dataset.Dataset], metric: str
) -> None:
    for one in data.values():
        file = folder.baselines_file(one.fingerprint, metric)
        if not file.exists():
            say("Fitting the baselines")
            storage.write_csv(file, baselines.table(one, metric))


def _begin(run: Run, data: dataset.Dataset, folder: RunFolder, code: str) -> dict | None:
    """The run's result, if it is not to be trained."""
    result = folder.result()
    if folder.started and folder.record()["code"] != [code]:
        warn(
            f"{run.name} was made by other model code or training code than this; "
            f"--rerun {run.name} trains it afresh"
        )
    # What did not fit may fit on this machine. What diverged would diverge again.
    if result and result.get("failure") != DoesNotFit.__name__:
        return result
    if folder.metrics() and (metric := folder.study().compare.metric) != run.study.compare.metric:
        raise UserError(
            f"{run.name} has chosen its best weights by {metric} so far. Finish it with "
            f"compare.metric = {metric}, or train it afresh with --rerun {run.name}"
        )
    folder.reopen()
    folder.begin(run.study, data.card(), code, data.words)
    return None


def _complete(
    run: Run,
    programs: Programs,
    data: dataset.Dataset,
    folder: RunFolder,
    code: str,
    tracker: StudyTracker,
) -> str:
    """Takes a run to its result, and says in a few words how that went."""
    if earlier := hosts.on_main(lambda: _begin(run, data, folder, code)):
        return f"{_summary(earlier)} (finished earlier)"
    began = time.monotonic()
    with tracker.following(run) as watched:
        try:
            with memory.exhaustion_as_failure():
                memory.check_training(programs, run.study.mesh)
                scores = loop.train(run, programs, data, folder, watched.observe)
            result = {"status": "done"} | scores
            watched.trained()
        except RunFailed as error:
            result = {"status": "failed", "failure": type(error).__name__, "reason": str(error)}
        hosts.on_main(lambda: folder.finish(result | _facts(programs)))
    return f"{_summary(result)} ({time.monotonic() - began:.0f} s)"


def _facts(programs: Programs) -> dict:
    config = programs.architecture
    return {
        "parameters": counts.parameters(config),
        "forward_flops": counts.forward_flops(config, fast=False),
        "step_flops": counts.step_flops(config, programs.train.batch),
        "depth": len(config.order),
        "dtype": config.dtype,
        "kernel": kernels.used(config, programs.execution, training=True),
        "evaluation_kernel": kernels.used(config, programs.execution, training=False),
        "device": programs.layout.device.device_kind,
        "devices": programs.layout.mesh.size,
        "mesh": str(programs.layout.sizes),
    }


def _summary(result: dict) -> str:
    if result["status"] == "failed":
        return f"failed, {result['reason']}"
    validation, test = (result[f"{split}_{result['metric']}"] for split in ("validation", "test"))
    shown = METRICS[result["metric"]].with_unit
    return f"validation {shown(validation)}, test {shown(test)}"
