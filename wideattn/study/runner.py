"""The main job: train every run, profile, report."""

import fnmatch
import time
from collections.abc import Sequence

import pandas as pd
from etils import epath

from wideattn import provenance, storage
from wideattn.config.schema import DataConfig, Study
from wideattn.config.sweep import Run, expand, model_key
from wideattn.console import say, warn
from wideattn.data import dataset
from wideattn.errors import DoesNotFit, RunFailed, UserError
from wideattn.model import counts
from wideattn.profiling import memory, profile
from wideattn.report import publish
from wideattn.runs import RunFolder
from wideattn.study import baselines
from wideattn.study.folder import StudyFolder
from wideattn.study.models import programs_for
from wideattn.training import loop
from wideattn.training.programs import Programs


def compare(
    study: Study, out: epath.PathLike | None = None, *, rerun: Sequence[str] = ()
) -> pd.DataFrame:
    """Trains what is unfinished, profiles, writes the report, and returns results.csv.

    `rerun` names runs to train afresh, with wildcards: `["1x48-*"]`.
    """
    folder, runs = StudyFolder.of(study, out), expand(study)
    afresh = _matching(runs, rerun)

    # Whatever can be refused is refused before anything is trained or overwritten.
    folder.check(study)
    programs = {model_key(run): programs_for(run) for run in runs}
    data = {config: dataset.load(config) for config in dict.fromkeys(r.study.data for r in runs)}
    for run in runs:
        if run.name not in afresh:
            folder.check_run(run, data[run.study.data].fingerprint)
    folder.claim(study)
    _write_baselines(folder, data)

    for number, run in enumerate(runs, 1):
        place = folder.run(run)
        with place.locked():
            if run.name in afresh:
                place.clear()
            outcome = _complete(run, programs[model_key(run)], data[run.study.data], place)
        say(f"[{number}/{len(runs)}] {run.name}: {outcome}")

    if study.profile.enabled:
        profile.ensure(study, folder, programs)
    return publish.report(folder)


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


def _write_baselines(folder: StudyFolder, data: dict[DataConfig, dataset.Dataset]) -> None:
    for one in data.values():
        file = folder.baselines_file(one.fingerprint)
        if not file.exists():
            say("Fitting the baselines")
            table = pd.DataFrame({"label": one.test.labels} | baselines.predictions(one))
            storage.write_csv(file, table)


def _complete(run: Run, programs: Programs, data: dataset.Dataset, folder: RunFolder) -> str:
    """Takes a run to its result, and says in a few words how that went."""
    code, result = provenance.source_hash("model"), folder.result()
    if folder.started and folder.record()["code"] != [code]:
        warn(f"{run.name} was made by other model code; --rerun {run.name} trains it afresh")
    # What did not fit may fit on this machine. What diverged would diverge again.
    if result and result.get("failure") != DoesNotFit.__name__:
        return f"{_summary(result)} (finished earlier)"

    folder.reopen()
    folder.begin(run.study, data.card(), code)
    a, began = programs.architecture, time.monotonic()
    try:
        with memory.exhaustion_as_failure():
            memory.check_training(programs, run.study.mesh)
            result = {"status": "done"} | loop.train(run, programs, data, folder)
    except RunFailed as error:
        result = {"status": "failed", "failure": type(error).__name__, "reason": str(error)}
    facts = {
        "parameters": counts.parameters(a),
        "forward_flops": counts.forward_flops(a, fast=False),
        "dtype": a.dtype,
        "device": programs.layout.device.device_kind,
        "devices": programs.layout.mesh.size,
    }
    folder.finish(result | facts)
    return f"{_summary(result)} ({time.monotonic() - began:.0f} s)"


def _summary(result: dict) -> str:
    if result["status"] == "failed":
        return f"failed, {result['reason']}"
    return f"validation {result['validation_accuracy']:.1%}, test {result['test_accuracy']:.1%}"
