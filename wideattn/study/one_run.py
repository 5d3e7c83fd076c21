"""One run, in this process and in a folder of its own."""

from etils import epath

from wideattn.config.schema import ROWS, Study
from wideattn.config.shapes import Shape
from wideattn.config.sweep import Run, expand, run_at, slug
from wideattn.data.dataset import Dataset
from wideattn.parallel import hosts, mesh
from wideattn.parallel.sizes import Machine
from wideattn.store import storage, stored_study
from wideattn.store.study_folder import LoneRunFolder
from wideattn.study import search
from wideattn.study.plan import Plan, check_can_resume, planned
from wideattn.study.tracking import StudyTracker
from wideattn.study.worker import Worker
from wideattn.system.errors import UserError
from wideattn.trained.run import TrainedRun
from wideattn.training.history import OnMetrics


def train(
    study: Study,
    shape: str,
    seed: int = 0,
    out: epath.PathLike | None = None,
    on_metrics: OnMetrics | None = None,
) -> TrainedRun:
    """Trains one run of the study, as `compare` would, and returns it.

    `shape` is such as "2x4", and need not be among the study's. Of a sweep, give a run's name
    without its seed, such as "2x4-attention=local"; a plain shape leaves the sweep out. `out` is
    the run's own folder, by default `results/NAME-SHAPE-seedN`, and an unfinished run there goes
    on. `on_metrics` gets each new row of `metrics.jsonl` as a dictionary, on the first host.
    """
    run = _named(study, shape, seed)
    folder = LoneRunFolder(storage.path_of(out or f"results/{slug(study.name)}-{run.name}"))
    if (folder.path / "runs").is_dir() and (folder.path / "study.toml").exists():
        raise UserError(f"{folder.path} holds a study. Give the run a folder of its own.")
    folder.check(run.study)
    machine = Machine.of(mesh.devices_of(study.mesh.platform))
    plan, data = planned(run.study, [run], folder, machine)
    hosts.on_main(lambda: _check_folder(folder, run, data[run.study.data]))
    worker = Worker(plan)
    worker.programs(run)  # so that a model that is refused leaves no folder
    # It goes on from no trial, so that `on_metrics` gets every row.
    (run,), _ = search.with_rates([run], plan, data, study.seeds[0], _try_rates)
    tracker = StudyTracker(folder, [run], "the run")
    tracker.ended(run, worker.complete(run, tracker.listen, on_metrics))
    return TrainedRun(folder.run(run))


def _try_rates(trials: list[Run], plan: Plan) -> None:
    tracker, worker = StudyTracker(plan.folder, trials, "this round"), Worker(plan)
    for trial in trials:
        tracker.ended(trial, worker.complete(trial, tracker.listen))


def _named(study: Study, name: str, seed: int) -> Run:
    of_a_sweep = {run.name.removesuffix(f"-seed{run.seed}"): run for run in expand(study)}
    if name in of_a_sweep:
        return run_at(study, of_a_sweep[name].shape, seed, of_a_sweep[name].point)
    if "=" in name or any(key not in ROWS for _, key, _ in study.fitted):  # for its own runs alone
        raise UserError(
            f"The study has no run {name}. Add it there, or give a name such as {min(of_a_sweep)}."
        )
    return run_at(study, Shape.parse(name), seed, {})


def _check_folder(folder: LoneRunFolder, run: Run, data: Dataset) -> None:
    config = folder.path / "config.toml"
    folder.run(run).check_is_ours()
    if folder.run(run).started:
        # A study tells seeds and shapes apart by their folders, and not by their settings.
        there = Run({}, folder.run(run).study())
        if (there.shape, there.seed) != (run.shape, run.seed):
            raise UserError(f"{folder.path} holds another run, {there.name}. Choose another `out`.")
        check_can_resume(folder, run, data)
    elif config.exists() and config.read_bytes() != stored_study.text_of(run.study).encode():
        raise UserError(f"{config} is not this run's, so nothing was written over.")
