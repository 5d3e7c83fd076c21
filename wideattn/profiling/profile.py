"""profile.csv: latency and memory of every shape, on random full-length inputs.

`profile.csv` has a row a shape, mode, readout and batch. `model` is a run's name without its seed
and learning rate. `compare` times the readout that the runs use, and `wideattn profile` both.

- `latency_ms`, `latency_p25_ms`, `latency_p75_ms`, `latency_p95_ms`: The median and percentiles of
  `calls` calls, after one to warm up. `tokens_per_s` follows from the median.
- `latency_p95_low_ms`, `latency_p95_high_ms`: A 95% interval of that percentile.
- `flops_utilisation`, `bandwidth_utilisation`: Shares of the chip's peaks, where those are known.
  They count the products of the readout that ran, without a causal mask's hidden half, and one pass
  over the weights.
- `weights_mb`, `optimiser_mb`, `activations_mb`, `memory_mb`: The compiler's figures for one
  device, and their sum. On a CPU they miss the libraries' scratch space.
- `peak_mb`: The measured peak, inputs included. On a CPU it is how far the process grows in one
  call. On an accelerator it is a fresh process's peak in use plus its peak reserved, since a TPU
  reportedly counts activations as reserved. It is empty there on several hosts, and in a
  process that has used the accelerator itself, as a notebook may have.
- `collectives`, `communication_mb`, `pipeline_idle`: What the mesh costs.
- `device`, `kernel`, `readout`: What really ran.
- `compile_s`: Short if the program was in the compilation cache.

A language model, or one with a chain, also has rows whose `mode` is `decode`:

- `first_token_ms`: The time to read a full-length prompt and write one token, which is linear in
  the length for one layer. It needs more than `memory_mb`, and is empty if that does not fit.
- `latency_ms`: The time of each further token against a full cache, from calls that write up to 32.
- `cache_mb`: The full cache on one device, which `activations_mb` includes; 0 if there is none.
- `collectives`: Those of one token, without any that gather the weights once a call. Batch 1 is
  timed on one device, and has none.
"""

import itertools

import pandas as pd
from etils import epath

from wideattn.config.schema import Study
from wideattn.config.sweep import model_key, models_of, untuned
from wideattn.parallel import hosts, machines
from wideattn.parallel.sizes import Machine
from wideattn.profiling import calls, hardware, peak, rows
from wideattn.profiling.calls import Case
from wideattn.report.render import formats
from wideattn.report.render.document import Paragraph
from wideattn.report.sections import tables
from wideattn.store import provenance, storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system import allocator
from wideattn.system.console import warn
from wideattn.system.errors import WorkerDied
from wideattn.system.hashing import digest
from wideattn.training.spec import resolve


def ensure(
    study: Study, folder: StudyFolder, machine: Machine, trained_with: rows.TrainedWith
) -> None:
    """Measures again only if the shapes, the code or the machine have changed."""
    earlier, now = hosts.on_main(lambda: (folder.profile(study), _conditions(study, machine)))
    if earlier is not None and set(earlier.conditions) == {now}:
        return
    try:
        table = measure(study, machine, trained_with, both_readouts=False)
    except WorkerDied as death:
        warn(f"the process that profiled {death}. `wideattn profile` tries again")
    else:
        hosts.on_main(lambda: folder.write_profile(study, table))


def command(study: Study, out: str | None, trace: bool = False) -> None:
    folder = StudyFolder.of(study, out)
    folder.check(study)
    folder.check_can_write_profile()
    traces = storage.absolute(folder.path) / "trace" if trace else None
    table = measure(study, machines.here(study.mesh.platform), None, traces)
    hosts.on_main(lambda: folder.write_profile(study, table))
    if hosts.is_main():
        written = [f"Profile: {folder.path / 'profile.csv'}"]
        if trace:
            written.append(f"Traces: {traces}")
        formats.show([*tables.cost(table), *map(Paragraph, written)])


def measure(
    study: Study,
    machine: Machine,
    trained_with: rows.TrainedWith,
    traces: epath.Path | None = None,
    both_readouts: bool = True,
) -> pd.DataFrame:
    """The profile. A process that has left the accelerator alone goes on doing so."""
    models, is_free = models_of(study), machines.is_free()
    # A sweep point at a time: its shapes are what is compared.
    points = itertools.groupby(models, lambda run: untuned(run.point))
    groups = [
        one for _, runs in points for one in calls.cases(list(runs), study, machine, both_readouts)
    ]
    on_cpu = [group for group in groups if group[0].platform == "cpu"]
    others = [group for group in groups if group[0].platform != "cpu"]

    def in_a_child(own: list[list[Case]], environment: dict[str, str]) -> list[rows.Row]:
        def measured() -> list[rows.Row] | WorkerDied:
            with machines.child(environment) as child:
                try:
                    return child.call(rows.measure, own, trained_with, traces).result()
                except WorkerDied as death:  # of which every host must learn
                    return death

        if isinstance(outcome := hosts.on_main(measured), WorkerDied):
            raise outcome
        return outcome

    can_move, found = not machines.unimportable(models), []
    if on_cpu and can_move and (is_free or machine.platform != "cpu"):
        found += in_a_child(on_cpu, machines.CPU_ONLY)
    elif on_cpu:
        found += rows.measure(on_cpu, trained_with, traces)
        if not allocator.has_one_arena and hosts.count() == 1:
            peak.fill_in(found, itertools.chain(*on_cpu), machines.CPU_ONLY)
    if others and can_move and is_free:
        visible = ",".join(machine.gpus[: machine.devices])
        environment = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
        found += (own := in_a_child(others, environment))
        peak.fill_in(own, itertools.chain(*others), environment)
    elif others:
        found += rows.measure(others, trained_with, traces)
    conditions = _conditions(study, machine)
    return pd.DataFrame(found).assign(software=hardware.software(), conditions=conditions)


def _conditions(study: Study, machine: Machine) -> str:
    """A hash of all that a profile depends on."""
    runs = models_of(study)
    specs = (resolve(run.changed(train={"epochs": None}), machine) for run in runs)
    models = [
        repr((one.architecture, one.execution, one.train.accumulate, one.sizes)) for one in specs
    ]
    device = hardware.describe(machine.platform, machine.kind)
    settings = study.model_dump(include={"profile", "mesh"}, exclude={"profile": {"budget_ms"}})
    settings["has a budget"] = bool(study.profile.budget_ms)
    code = [provenance.code_of(run) for run in runs], hardware.software()
    return digest(models, list(map(model_key, runs)), device, settings, code)
