"""What `compare` finds out before anything trains, and hands to each of its workers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from wideattn.config.branches import shorter_runs
from wideattn.config.data import DataConfig
from wideattn.config.sweep import Run, distinct_models, model_key
from wideattn.config.teachers import teachers_of
from wideattn.data.dataset import Dataset
from wideattn.data.task import Target
from wideattn.data.tasks import target_of
from wideattn.model import counts
from wideattn.parallel import mesh
from wideattn.profiling.chips import chip_of
from wideattn.store.progress import Workload
from wideattn.store.provenance import code_hash
from wideattn.store.study_folder import StudyFolder
from wideattn.training import optimisers
from wideattn.training.models import architecture, budget, capability_of, planned_execution


class Planned(NamedTuple):
    """What all runs of one model share."""

    workload: Workload
    code: str
    fingerprint: str


@dataclass(frozen=True)
class Plan:
    folder: StudyFolder
    models: dict[str, Planned]
    """Each model, by its `model_key`."""
    shorter: dict[str, list[Run]] = field(default_factory=dict)
    """By name, the runs that each can branch off."""
    teachers: dict[str, list[Run]] = field(default_factory=dict)
    """By a student's name, the runs that must end before it begins."""

    def __getitem__(self, run: Run) -> Planned:
        return self.models[model_key(run)]


def plan_for(folder: StudyFolder, runs: list[Run], data: dict[DataConfig, Dataset]) -> Plan:
    """The plan, or a refusal of what cannot be built. It leaves the devices free for workers."""
    models = {}
    for run in distinct_models(runs):
        layout, train = mesh.layout_for(run), budget(run)
        config = architecture(run, layout.device.platform, layout.splits_layers)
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
        models[model_key(run)] = Planned(workload, code_hash(run), data[run.study.data].fingerprint)
    return Plan(folder, models, shorter_runs(runs), teachers_of(runs))
