"""profile.csv: latency and memory of every shape, on random full-length inputs.

`profile.csv` has a row a shape, mode, readout and batch. `model` is a run's name without its seed
and learning rate.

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
  reportedly counts activations as reserved. `compare` holds the accelerator, and leaves it empty
  there, so use `wideattn profile`.
- `collectives`, `communication_mb`, `pipeline_idle`: What the mesh costs.
- `device`, `kernel`, `readout`: What really ran.
- `compile_s`: Short if the program was in the compilation cache.

A causal model with a target at every position also has rows whose `mode` is `decode`:

- `first_token_ms`: The time to read a full-length prompt and write one token, which is linear in
  the length for one layer. It needs more than `memory_mb`, and is empty if that does not fit.
- `latency_ms`: The time of each further token against a full cache, from calls that write up to 32.
- `cache_mb`: The full cache on one device, which `activations_mb` includes; 0 if there is none.
- `collectives`: Those of one token, without any that gather the weights once a call. Batch 1 is
  timed on one device, and has none.
"""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import jax
import joblib
import numpy as np
import pandas as pd
from etils import epath

from wideattn.config.schema import ProfileConfig, Study
from wideattn.config.sweep import Run, as_columns, model_key, models_of, untuned
from wideattn.model import counts
from wideattn.parallel import hosts, kernel_choice, mesh, stopping
from wideattn.parallel.pipeline import idle_share
from wideattn.profiling import calls, hardware, latency, memory, peak
from wideattn.profiling.calls import Case
from wideattn.profiling.chips import chip_of
from wideattn.profiling.roofline import traffic_of
from wideattn.report.render import formats
from wideattn.report.render.document import Paragraph
from wideattn.report.sections import tables
from wideattn.store import provenance, storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system import allocator
from wideattn.system.console import progress, say
from wideattn.system.errors import DoesNotFit
from wideattn.system.hashing import digest
from wideattn.training.programs import Programs
from wideattn.training.spec import resolve

Row = dict[str, Any]
Peaks = dict[tuple[Any, ...], float | None]
_MEASURED = (
    *("latency_ms", "latency_p25_ms", "latency_p75_ms", "latency_p95_ms", "calls"),
    *("latency_p95_low_ms", "latency_p95_high_ms"),
    *("tokens_per_s", "flops_utilisation", "bandwidth_utilisation", "compile_s"),
)
_TRACED_CALLS = 3
# A 95th percentile has no upper bound with fewer than 72 calls.
_FEWEST_FOR_A_BUDGET, _MOST_FOR_A_BUDGET = 100, 2000


def ensure(study: Study, folder: StudyFolder, trained_with: Callable[[Run], Programs]) -> None:
    """Measures again only if the shapes, the code or the machine have changed."""
    earlier, conditions = hosts.on_main(lambda: (folder.profile(study), _conditions(study)))
    if earlier is None or set(earlier.conditions) != {conditions}:
        # This process holds the accelerator by now.
        cases = itertools.chain(*_groups(study))
        of_cpu = [c for c in cases if c.platform == "cpu"]
        peaks = _peaks_elsewhere(of_cpu)
        # If a worker compiled these, they are in the compilation cache.
        compiled = {run.model_name: trained_with(run) for run in models_of(study)}
        table = measure(study, compiled, peaks)
        hosts.on_main(lambda: folder.write_profile(study, table))


def command(study: Study, out: str | None, trace: bool = False) -> None:
    folder = StudyFolder.of(study, out)
    folder.check(study)
    folder.check_can_write_profile()
    peaks = _peaks_elsewhere(itertools.chain(*_groups(study)))  # before this process takes a device
    traces = storage.absolute(folder.path) / "trace" if trace else None
    table = measure(study, {}, peaks, traces)
    hosts.on_main(lambda: folder.write_profile(study, table))
    if hosts.is_main():
        written = [f"Profile: {folder.path / 'profile.csv'}"]
        if trace:
            written.append(f"Traces: {traces}")
        formats.show([*tables.cost(table), *map(Paragraph, written)])


def _groups(study: Study) -> list[list[Case]]:
    """A sweep point at a time: its shapes are what is compared, and must all be in memory."""
    points = itertools.groupby(models_of(study), lambda run: untuned(run.point))
    platform = mesh.devices_of(study.mesh.platform)[0].platform
    return [group for _, runs in points for group in calls.cases(list(runs), study, platform)]


def _key(case: Case) -> tuple[Any, ...]:
    return case.run.model_name, *case[1:]


def _peaks_elsewhere(cases: Iterable[Case]) -> Peaks:
    if allocator.has_one_arena:  # this process measures them as it goes
        return {}
    if jax.distributed.is_initialized():  # a lone process cannot join the mesh
        return {}
    wanted, peaks = [case for case in cases if case.run.study.profile.peak_memory], {}
    with progress("Measuring peaks of memory", len(wanted)) as update:
        for case, size in zip(wanted, peak.in_other_processes(wanted), strict=True):
            peaks[_key(case)] = size
            update(len(peaks))
    return peaks


def measure(
    study: Study, compiled: Mapping[str, Programs], peaks: Peaks, traces: epath.Path | None = None
) -> pd.DataFrame:
    """The profile. `compiled` holds the programs that training has used, by `model_name`."""
    rows: list[Row] = []
    known = {(key, one.execution, one.architecture): one for key, one in compiled.items()}

    def programs_of(case: Case) -> Programs:
        new = case.programs()
        return known.setdefault((case.run.model_name, new.execution, new.architecture), new)

    groups = [[(case, programs_of(case)) for case in group] for group in _groups(study)]
    _compile_ahead(list(itertools.chain(*groups)))
    for models in groups:
        own = [_describe(case, programs, peaks.get(_key(case))) for case, programs in models]
        _measure_together(models, own, study.profile, traces)
        rows += own
    return pd.DataFrame(rows).assign(software=hardware.software(), conditions=_conditions(study))


def _compile_ahead(models: list[tuple[Case, Programs]]) -> None:
    """Compiles on all cores. What fails here fails again in its turn, and is reported then."""
    # A GPU's compiler times its kernels, which must have the device to themselves.
    on_cpu = [(case, p) for case, p in models if p.layout.device.platform == "cpu"]
    if jax.process_count() > 1 or not on_cpu:
        return
    threads = ThreadPoolExecutor(joblib.cpu_count())
    try:
        # The longest first, so that the cores finish together.
        on_cpu.sort(key=lambda model: not model[0].training)
        compiling = [threads.submit(_compile, *model) for model in on_cpu]
        with progress("Compiling for the profile", len(compiling)) as update:
            for done, _ in enumerate(as_completed(compiling), 1):
                update(done)
    finally:
        threads.shutdown(cancel_futures=True)


def _compile(case: Case, programs: Programs) -> None:
    case.program(programs).compile()


def _measure_together(
    models: list[tuple[Case, Programs]],
    rows: list[Row],
    config: ProfileConfig,
    traces: epath.Path | None,
) -> None:
    first = models[0][0]
    say(title := f"Profiling {first.mode} at batch {first.batch} and length {first.length}")
    ready = []
    for (case, programs), row in zip(models, rows, strict=True):
        stopping.check_hosts()
        try:
            with memory.exhaustion_as_failure():
                ready.append((row, programs, _prepare(case, programs, row)))
        except DoesNotFit as error:
            row |= {"status": "does-not-fit", "reason": str(error)}
    repeats, fewest = config.repeats, 3
    if config.budget_ms and first.mode == "inference" and first.batch == 1:
        repeats, fewest = max(repeats, _MOST_FOR_A_BUDGET), _FEWEST_FOR_A_BUDGET
    times = latency.interleaved(title, [c for *_, c in ready], repeats, config.seconds, fewest)
    for (row, programs, call), own in zip(ready, times, strict=True):
        if first.decodes:
            own = own / calls.tokens_a_call(programs.architecture)
        row |= latency.summary(own)
        row |= rates(row, programs.layout.device.device_kind, programs.architecture.inputs)
        if traces:
            name = "{model}-{mode}-{readout}-batch{batch}-length{length}".format(**row)
            with jax.profiler.trace(os.fspath(traces / name)):
                for _ in range(_TRACED_CALLS):
                    jax.block_until_ready(call())
    if first.decodes:
        measured = [(row, programs) for row, programs, _ in ready]
        del ready  # and with it their caches
        _time_first_tokens(measured, first.run.study)


def _time_first_tokens(models: list[tuple[Row, Programs]], study: Study) -> None:
    """Reading a prompt takes more memory than a token does, and may not fit."""
    rows, each = [], []
    for row, programs in models:
        try:
            with memory.exhaustion_as_failure():
                reading = calls.reading(programs, row["batch"])
                needed = memory.needed(programs, reading, training=False).total
                cache = memory.of_cache(programs, row["batch"])
                memory.check(needed + 2 * cache, programs)
                weights = programs.training.initial(np.int32(0)).weights
                prompts = calls.random_batch(programs, row["batch"])["tokens"]
                call = calls.decoding_calls(programs, weights, prompts).first_token
                jax.block_until_ready(call())
        except DoesNotFit as error:
            row["reason"] = f"the first token {error}"
        else:
            rows.append(row)
            each.append(call)
    config = study.profile
    times = latency.interleaved("Profiling the first token", each, config.repeats, config.seconds)
    for row, own in zip(rows, times, strict=True):
        row["first_token_ms"] = np.median(own).round(4)


def rates(row: Row, device_kind: str, inputs: int) -> Row:
    """Shares of the chip's peaks, where those are known. Traffic is the least that can be."""
    seconds, chip = row["latency_ms"] / 1e3, chip_of(device_kind)
    tokens = 1 if row["mode"] == "decode" else inputs * row["length"]
    found = {"tokens_per_s": round(row["batch"] * tokens / seconds)}
    if chip:
        passes = 2 if row["mode"] == "training" else 1  # the state is read, and written
        moved = 1e6 * passes * (row["weights_mb"] + row["optimiser_mb"] + row.get("cache_mb", 0))
        found["bandwidth_utilisation"] = round(moved / seconds / chip.bandwidth, 4)
    if chip and row["dtype"] == "bfloat16":
        found["flops_utilisation"] = round(row["flops"] / seconds / chip.flops / row["devices"], 4)
    return found


def _describe(case: Case, programs: Programs, peak_mb: float | None) -> Row:
    architecture, layout = programs.architecture, programs.layout
    return {
        "shape": str(case.run.shape),
        "attention": architecture.attention,
        **as_columns(untuned(case.run.point)),
        "model": case.run.model_name,
        "mode": case.mode,
        "readout": "fast" if architecture.reads_one_row else "full",
        "batch": case.batch,
        "length": architecture.length,
        "status": "measured",
        **dict.fromkeys(_MEASURED),
        **dict.fromkeys(memory.Memory(0, 0, 0).in_megabytes()),
        "peak_mb": peak_mb,
        "parameters": counts.parameters(architecture),
        "flops": case.flops(architecture),
        "collectives": None,
        "communication_mb": None,
        "pipeline_idle": round(idle_share(layout.mesh.shape["pipeline"], layout.microbatches), 4),
        "device": hardware.describe(layout.device),
        "devices": layout.mesh.size,
        "mesh": str(layout.sizes),
        "dtype": architecture.dtype,
        "kernel": kernel_choice.used(architecture, programs.execution, case.training),
        "reason": None,
        **dict.fromkeys(("first_token_ms", "cache_mb") if case.decodes else ()),
    }


def _prepare(case: Case, programs: Programs, row: Row) -> Callable[[], Any]:
    """Compiles, notes time and memory in `row`, and returns the call to be timed."""
    program = case.program(programs)
    needed = memory.needed(programs, program, case.training)
    if case.decodes:
        cache = memory.of_cache(programs, case.batch)
        needed = needed._replace(activations=needed.activations + cache)
        row["cache_mb"] = round(cache / 1e6, 3)
    row |= {"compile_s": round(program.compile_seconds, 2)} | needed.in_megabytes()
    traffic = traffic_of(program.as_text(), only_in_loops=case.decodes)
    row |= {"collectives": traffic.collectives.total(), "communication_mb": traffic.size / 1e6}
    memory.check(needed.total, programs)
    wants_peak = case.run.study.profile.peak_memory and jax.process_count() == 1
    if wants_peak and allocator.has_one_arena and programs.layout.device.platform == "cpu":
        row["peak_mb"] = peak.here(case, programs)
    return calls.prepared(case, programs)


def _conditions(study: Study) -> str:
    """A hash of all that a profile depends on."""
    runs = models_of(study)
    specs = (resolve(run.changed(train={"epochs": None})) for run in runs)
    models = [
        repr((one.architecture, one.execution, one.train.accumulate, one.sizes)) for one in specs
    ]
    machine = hardware.describe(mesh.devices_of(study.mesh.platform)[0])
    settings = study.model_dump(include={"profile", "mesh"}, exclude={"profile": {"budget_ms"}})
    settings["has a budget"] = bool(study.profile.budget_ms)
    code = [provenance.code_of(run) for run in runs], hardware.software()
    return digest(models, list(map(model_key, runs)), machine, settings, code)
