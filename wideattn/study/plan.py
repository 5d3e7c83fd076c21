"""What `compare` finds out before anything trains, and hands to each of its workers."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from wideattn.config.branches import shorter_runs
from wideattn.config.data import DataConfig
from wideattn.config.sweep import Run, distinct_models
from wideattn.config.teachers import teachers_of
from wideattn.data.dataset import Dataset
from wideattn.data.task import Target
from wideattn.data.tasks import target_of
from wideattn.model import counts
from wideattn.parallel import mesh
from wideattn.profiling.chips import chip_of
from wideattn.store.progress import Workload
from wideattn.store.provenance import Code, code_of
from wideattn.store.study_folder import StudyFolder
from wideattn.training import optimisers
from wideattn.training.models import architecture, budget, capability_of, planned_execution


class Planned(NamedTuple):
    """What all runs of one model share."""

    workload: Workload
    code: Code
    fingerprint: str
    dtype: str


@dataclass(frozen=True)
class Plan:
    folder: StudyFolder
    models: dict[str, Planned]
    """Each model, by its `model_name`."""
    shorter: dict[str, list[Run]] = field(default_factory=dict)
    """By name, the runs that each can branch off."""
    teachers: dict[str, list[Run]] = field(default_factory=dict)
    """By a student's name, the runs that must end before it begins."""

    def __getitem__(self, run: Run) -> Planned:
        return self.models[run.model_name]


def in_dtype(run: Run, dtype: str | None) -> Run:
    """The run with `model.dtype = "auto"` decided, if `dtype` is given."""
    if run.study.model.dtype != "auto" or not dtype:
        return run
    model = run.study.model.model_copy(update={"dtype": dtype})
    return replace(run, study=run.study.model_copy(update={"model": model}))


def plan_for(
    folder: StudyFolder, runs: list[Run], data: dict[DataConfig, Dataset], dtype: str | None = None
) -> Plan:
    """The plan, or a refusal of what cannot be built. It leaves the devices free for workers.

    `dtype` is what "auto" has come to mean in the folder.
    """
    models = {}
    for run in distinct_models(runs):
        layout, train = mesh.layout_for(run), budget(run)
        config = architecture(in_dtype(run, dtype), layout.device.platform, layout.splits_layers)
        planned_execution(run, config, layout.device.platform, capability_of(layout.device))
        optimisers.factory_of(train.optimiser)
        chip = chip_of(layout.device.device_kind) if config.dtype == "bfloat16" else None
        writes_text = target_of(run.study.data) is Target.NEXT_TOKEN
        workload = Workload(
            train.steps,
            counts.step_flops(config, train.batch),
            train.batch * config.length if writes_text else None,
            chip.flops * layout.mesh.size if chip else None,
        )
        fingerprint = data[run.study.data].fingerprint
        models[run.model_name] = Planned(workload, code_of(run), fingerprint, config.dtype)
    return Plan(folder, models, shorter_runs(runs), teachers_of(runs))
