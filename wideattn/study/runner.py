"""The main job: train every run, profile, report."""

import fnmatch
from collections.abc import Sequence
from functools import partial

import pandas as pd
from etils import epath

from wideattn.baselines import fitting
from wideattn.config.order import shard_of
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, distinct_models, expand
from wideattn.language.reshaping import choosing
from wideattn.parallel import hosts, machines, stopping
from wideattn.parallel.sizes import sizes_for
from wideattn.profiling import profile
from wideattn.report import publish
from wideattn.results import findings, records
from wideattn.store.run_folder import is_final
from wideattn.store.study_folder import StudyFolder
from wideattn.study import jobs as side_by_side
from wideattn.study import pool, search
from wideattn.study.plan import Data, Plan, check_can_resume, planned
from wideattn.study.tracking import StudyTracker
from wideattn.study.worker import Worker, record
from wideattn.system.console import say
from wideattn.system.errors import UserError


def compare(
    study: Study,
    out: epath.PathLike | None = None,
    *,
    rerun: Sequence[str] = (),
    shard: tuple[int, int] | None = None,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Trains what is unfinished, profiles, writes the report, and returns results.csv.

    `rerun` names runs to train afresh, with wildcards: `["1x48-*"]`. With `shard = (i, n)`, it
    only trains every n-th run from the i-th, and returns the results of those. `jobs` runs train
    side by side; by default as many as suit this machine, or one in a shard.
    """
    if shard and jobs is None:  # other shards may have the other cores
        jobs = 1
    folder = StudyFolder.of(study, out)
    runs = expand(study)
    afresh = _matching(runs, rerun)

    # Whatever can be refused is refused before anything is trained or overwritten.
    machine = side_by_side.share_of(machines.here(study.mesh.platform), jobs, runs)
    for run in distinct_models(runs):
        sizes_for(run, machine.devices, machine.spans_hosts)
    if study.profile.enabled and study.profile.device not in ("auto", "cpu", machine.platform):
        machines.here(study.profile.device)
    hosts.on_main(lambda: folder.check(study))
    if shard:
        runs = shard_of(runs, *shard)
    plan, data = planned(study, runs, folder, machine, afresh)

    ordered = _seed_by_seed(runs, study.seeds, plan)
    hosts.on_main(lambda: _claim(plan, study, ordered, afresh, data))
    if not all(hosts.gather((folder.path / "study.toml").exists())):
        raise UserError(f"Not every host sees {folder.path}. Give a shared folder or a gs:// path.")

    whole = "this shard" if shard else "the study"
    with fitting.baselines_beside(folder, runs, data):
        try_rates = partial(_train, study, jobs, "this round")
        ordered, plan = search.with_rates(ordered, plan, data, study.seeds[0], try_rates)
        worker = _train(study, jobs, whole, ordered, plan)

    if shard:
        say("This shard is done. When all are, the same command without --shard reports.")
        return hosts.on_main(lambda: records.results(findings.finished(folder, runs)))
    if study.profile.enabled:
        profile.ensure(study, folder, machine, worker.programs)
    hosts.on_main(lambda: _claim_again(folder, study))
    return hosts.on_main(lambda: publish.report(folder))


def _train(study: Study, jobs: int | None, whole: str, runs: list[Run], plan: Plan) -> Worker:
    """Trains what is unfinished, in this order. `whole` is what the log calls these runs."""
    folder = plan.folder
    left = hosts.on_main(lambda: {r.name for r in runs if not is_final(folder.run(r).result())})
    unfinished = [run for run in runs if run.name in left]
    workers, worker = side_by_side.workers(jobs, study, unfinished, plan), Worker(plan)
    tracker = StudyTracker(folder, runs, whole)
    for run in runs:
        if not workers or run.name not in left:
            stopping.check_hosts()
            tracker.ended(run, worker.complete(run, tracker.listen))
    if workers:
        pool.train(unfinished, workers, plan, tracker)
    return worker


def _seed_by_seed(runs: list[Run], seeds: Sequence[int], plan: Plan) -> list[Run]:
    """The order of training, in which a study that stops early has pairs to compare."""

    def place(run: Run) -> tuple[int, bool, int]:
        return seeds.index(run.seed), run.name in plan.prerequisites, len(plan.shorter[run.name])

    return sorted(runs, key=place)


def _claim(
    plan: Plan,
    study: Study,
    runs: list[Run],
    afresh: set[str],
    data: Data,
) -> None:
    folder = plan.folder
    with folder.locked():
        folder.check(study)  # again, since another command may have come first
        folder.check_can_write(study)
        for run in runs:
            folder.run(run).check_is_ours()
        started = [run for run in runs if folder.run(run).started]
        for run in started:
            with folder.run(run).locked():  # so that a process that is refused changes nothing
                if run.name not in afresh:
                    check_can_resume(folder, run, data[run.study.data])
        if any(run.name in afresh for run in started):
            folder.withdraw_report()
        # All at once, so that after a stop the plain command finishes the job.
        for run in started:
            if run.name in afresh:
                with folder.run(run).locked():
                    folder.run(run).clear()
        search.forget(runs, afresh, plan)
        choosing.forget(runs, afresh, folder)
        folder.claim(study)
        if runs and not folder.started_runs():  # a folder with a run refuses every other study
            record(runs[0], data[runs[0].study.data], plan)


def _claim_again(folder: StudyFolder, study: Study) -> None:
    """Another process may have listed other runs since."""
    with folder.locked():
        folder.claim(study)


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
