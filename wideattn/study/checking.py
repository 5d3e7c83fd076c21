"""What is found out, refused and warned of before any run trains."""

from collections.abc import Collection
from functools import partial

from wideattn.config.blind_spots import blind_spots
from wideattn.config.data import DataConfig
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, distinct_models, identity
from wideattn.data import dataset
from wideattn.parallel import hosts, mesh
from wideattn.profiling import advice
from wideattn.store.study_folder import StudyFolder
from wideattn.study import teaching
from wideattn.study.cautions import cautions
from wideattn.study.plan import Plan, plan_for
from wideattn.system.console import warn, warn_unless_given
from wideattn.system.errors import UserError
from wideattn.training.models import capability_of

Data = dict[DataConfig, dataset.Dataset]


def planned(
    study: Study, runs: list[Run], folder: StudyFolder, afresh: Collection[str] = ()
) -> tuple[Plan, Data]:
    """The plan for these runs of the study, and their data. It writes nothing in the folder."""
    configs = dict.fromkeys(run.study.data for run in runs)
    data = hosts.on_each(lambda: {config: dataset.load(config) for config in configs})
    dtype = hosts.on_main(lambda: folder.auto_dtype(but_for=afresh))
    plan = hosts.on_each(lambda: plan_for(folder, runs, data, dtype))
    for run in runs:
        if run.study.train.teacher:
            hosts.on_each(partial(teaching.check, run, data[run.study.data], plan, afresh))
    device = mesh.devices_of(study.mesh.platform)[0]
    lost = advice.lost_kernels(distinct_models(runs), device.platform, capability_of(device))
    for warning in (*blind_spots(runs), *lost):
        warn(warning)
    for run in distinct_models(runs):
        for warning in (*data[run.study.data].warnings, *cautions(run, data[run.study.data])):
            warn_unless_given(warning)
    _check_hosts_agree(study, data)
    return plan, data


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
