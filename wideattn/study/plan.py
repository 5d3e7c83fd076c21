"""What `compare` finds out before anything trains, and hands to each of its workers."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from wideattn.config.blind_spots import blind_spots
from wideattn.config.data import DataConfig
from wideattn.config.order import prerequisites, shorter_runs
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, distinct_models, identity
from wideattn.data import dataset
from wideattn.data.dataset import Dataset
from wideattn.data.task import Target
from wideattn.data.tasks import target_of
from wideattn.objectives.base import Place
from wideattn.parallel import hosts
from wideattn.parallel.sizes import Machine
from wideattn.profiling import advice
from wideattn.profiling.chips import Chip, chip_of
from wideattn.results import ladder
from wideattn.results.coverage import gaps
from wideattn.store.provenance import Code, code_of
from wideattn.store.study_folder import StudyFolder
from wideattn.system.console import warn, warn_unless_given
from wideattn.system.errors import UserError
from wideattn.training import optimisers
from wideattn.training.spec import RunSpec, resolve


class Planned(NamedTuple):
    """What all runs of one model share."""

    spec: RunSpec
    code: Code
    fingerprint: str
    step_flops: int
    chip: Chip | None

    def speed(self, step_seconds: float) -> str:
        """Tokens a second and the share of the peak, as far as each is known."""
        spec, parts = self.spec, []
        if target_of(spec.data) is Target.NEXT_TOKEN:  # whose batches hold no padding
            parts.append(f"{spec.train.batch * spec.data.length / step_seconds:,.0f} tokens/s")
        if self.chip and spec.architecture.dtype == "bfloat16":
            peak = self.chip.flops * spec.sizes.devices
            parts.append(f"{self.step_flops / step_seconds / peak:.0%} of peak")
        return ", ".join(parts)


@dataclass(frozen=True)
class Plan:
    folder: StudyFolder
    machine: Machine
    models: dict[str, Planned]
    """Each model, by its `model_name`."""
    shorter: dict[str, list[Run]]
    """By name, the runs that each can branch off."""
    prerequisites: dict[str, list[Run]]
    """By name, the runs that must end before each begins."""
    dtype: str | None = None
    """What "auto" has come to mean in the folder."""
    leaders: dict[str, Run] = field(default_factory=dict)
    """By name, the best trial so far, for each trial of a higher rate."""

    def __getitem__(self, run: Run) -> Planned:
        return self.models[run.model_name]

    def place(self, run: Run, data: Dataset) -> Place:
        return Place(run, data, self.folder, self.prerequisites.get(run.name, []))


def plan_for(
    folder: StudyFolder,
    runs: list[Run],
    data: dict[DataConfig, Dataset],
    machine: Machine,
    dtype: str | None = None,
) -> Plan:
    """The plan, or a refusal."""
    models = {}
    for run in distinct_models(runs):
        is_decided = dtype and run.study.model.dtype == "auto"
        spec = resolve(run.changed(model={"dtype": dtype}) if is_decided else run, machine)
        optimisers.factory_of(spec.train.optimiser)
        facts = data[spec.data].fingerprint, spec.step_flops, chip_of(machine.kind)
        models[run.model_name] = Planned(spec, code_of(run), *facts)
    return Plan(folder, machine, models, shorter_runs(runs), prerequisites(runs), dtype)


_MOST_PASSES = 300

Data = dict[DataConfig, dataset.Dataset]


def planned(
    study: Study,
    runs: list[Run],
    folder: StudyFolder,
    machine: Machine,
    afresh: Collection[str] = (),
) -> tuple[Plan, Data]:
    """The plan for these runs of the study, and their data. It writes nothing in the folder."""
    configs = dict.fromkeys(run.study.data for run in runs)
    data = hosts.on_each(lambda: {config: dataset.load(config) for config in configs})
    dtype = hosts.on_main(lambda: folder.auto_dtype(but_for=afresh))
    plan = hosts.on_each(lambda: plan_for(folder, runs, data, machine, dtype))
    specs = [model.spec for model in plan.models.values()]
    hosts.on_each(lambda: _check_objectives(runs, plan, data, afresh))
    for warning in (*blind_spots(runs), *advice.lost_kernels(specs)):
        warn(warning)
    for warning in (one for spec in specs for one in cautions(spec, data[spec.data])):
        warn_unless_given(warning)
    _check_hosts_agree(study, data)
    return plan, data


def _check_objectives(runs: list[Run], plan: Plan, data: Data, afresh: Collection[str]) -> None:
    for run in runs:
        plan[run].spec.objective.check(plan.place(run, data[run.study.data]), afresh)


def cautions(spec: RunSpec, data: dataset.Dataset) -> Iterator[str]:
    """What reading the data found, and why results would look better than they are."""
    task, train = data.task, spec.train
    yield from (*data.warnings, *spec.objective.warnings(data, train))
    if data.target is Target.LABEL or task.is_corpus:
        yield from gaps(data.card())
    examples = spec.objective.training_size(data, train)
    passes = train.steps * train.batch / examples
    if task.is_corpus and passes > ladder.MOST_PASSES:
        yield (
            f"training passes over the corpus {passes:,.3g} times. So often repeated, text is "
            "worth less than new text, which can change the order of the shapes. "
            "Lower train.tokens, or bring more documents"
        )
    elif passes > _MOST_PASSES and not (task.fresh or train.patience):
        yield (
            f"training passes over the {examples:,} examples {passes:,.0f} times, so a "
            "model can learn them by heart, and shapes may differ only in how soon they do. "
            "Set train.epochs or train.patience, or bring more data"
        )


def _check_hosts_agree(study: Study, data: Data) -> None:
    own = (
        identity(study),
        study.seeds,
        study.family,
        study.grid,
        [one.fingerprint for one in data.values()],
    )
    if any(other != own for other in hosts.gather(own)):
        raise UserError("The hosts were given different studies, or different data.")


def check_can_resume(folder: StudyFolder, run: Run, data: dataset.Dataset) -> None:
    """Refuses to go on with a run whose settings or data have changed."""
    folder.check_run(run)
    if cause := data.difference_from(folder.run(run).record()["data"]):
        raise UserError(
            f"{folder.run(run).path} was trained on other data than data.path gives now: {cause}. "
            "What has finished still predicts, and is still reported. To train on the data as it "
            "is now, choose another --out."
        )
