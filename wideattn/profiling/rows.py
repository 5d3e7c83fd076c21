"""Measuring the rows of a profile in this process."""

import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import joblib
import numpy as np
from etils import epath

from wideattn.config.sweep import Run, as_columns, untuned
from wideattn.model import counts
from wideattn.parallel import kernel_choice, stopping
from wideattn.parallel.pipeline import idle_share
from wideattn.profiling import calls, hardware, latency, memory, peak
from wideattn.profiling.calls import Case
from wideattn.profiling.chips import chip_of
from wideattn.profiling.roofline import traffic_of
from wideattn.system import allocator
from wideattn.system.console import progress, say
from wideattn.system.errors import DoesNotFit
from wideattn.training.programs import Programs

Row = dict[str, Any]
TrainedWith = Callable[[Run], Programs] | None
"""It gives the programs that trained a run, which are compiled already, or in the cache."""
_MEASURED = (
    *("latency_ms", "latency_p25_ms", "latency_p75_ms", "latency_p95_ms", "calls"),
    *("latency_p95_low_ms", "latency_p95_high_ms"),
    *("tokens_per_s", "flops_utilisation", "bandwidth_utilisation", "compile_s"),
)
_TRACED_CALLS = 3
# A 95th percentile has no upper bound with fewer than 72 calls.
_FEWEST_FOR_A_BUDGET, _MOST_FOR_A_BUDGET = 100, 2000


class Timed(NamedTuple):
    case: Case
    programs: Programs
    row: Row


def measure(
    groups: Sequence[Sequence[Case]],
    trained_with: TrainedWith = None,
    traces: epath.Path | None = None,
) -> list[Row]:
    """A row a case."""
    rows: list[Row] = []
    known: dict[Any, Programs] = {}

    def programs_of(case: Case) -> Programs:
        as_trained = [trained_with(case.run)] if trained_with and not case.is_elsewhere else []
        for one in (*as_trained, case.programs()):
            first = known.setdefault((case.run.model_name, one.execution, one.architecture), one)
        return first

    models = [[(case, programs_of(case)) for case in group] for group in groups]
    _compile_ahead(list(itertools.chain(*models)))
    for group in models:
        first = group[0][0]
        say(title := f"Profiling {first.mode} at batch {first.batch} and length {first.length}")
        timed = [Timed(case, programs, _describe(case, programs)) for case, programs in group]
        _each_that_fits(timed, _compile_and_check)
        _each_that_fits(timed, partial(_time, title, traces), together=True)
        if first.decodes:
            _each_that_fits(timed, _time_first_token, together=True, ends_the_row=False)
        rows += [one.row for one in timed]
    return rows


def _each_that_fits(
    group: list[Timed],
    measure: Callable[[list[Timed]], None],
    together: bool = False,
    ends_the_row: bool = True,
) -> None:
    """Shapes that are timed together can run out of memory together, and are then tried alone."""
    left = [one for one in group if one.row["status"] == "measured"]
    if together and len(left) > 1:
        with suppress(DoesNotFit), memory.exhaustion_as_failure():
            return measure(left)
    for one in left:
        stopping.check_hosts()
        try:
            with memory.exhaustion_as_failure():
                measure([one])
        except DoesNotFit as error:
            if ends_the_row:
                one.row.update(status="does-not-fit", reason=str(error))
            else:
                one.row["reason"] = f"the first token {error}"
    return None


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


def _time(title: str, traces: epath.Path | None, group: list[Timed]) -> None:
    first = group[0].case
    config = first.run.study.profile
    repeats, fewest = config.repeats, 3
    if config.budget_ms and first.mode == "inference" and first.batch == 1:
        repeats, fewest = max(repeats, _MOST_FOR_A_BUDGET), _FEWEST_FOR_A_BUDGET
    each = [calls.prepared(one.case, one.programs) for one in group]
    times = latency.interleaved(title, each, repeats, config.seconds, fewest)
    for (_, programs, row), call, own in zip(group, each, times, strict=True):
        if first.decodes:
            own = own / calls.tokens_a_call(programs.architecture)
        row |= latency.summary(own)
        row |= rates(row, programs.layout.device.device_kind, programs.architecture.inputs)
        if traces:
            name = "{model}-{mode}-{readout}-batch{batch}-length{length}".format(**row)
            with jax.profiler.trace(os.fspath(traces / name)):
                for _ in range(_TRACED_CALLS):
                    jax.block_until_ready(call())


def _time_first_token(group: list[Timed]) -> None:
    """Reading a prompt takes more memory than a token does."""
    each, config = [], group[0].case.run.study.profile
    for case, programs, _ in group:
        needed = memory.needed(programs, calls.reading(programs, case.batch), training=False)
        memory.check(needed.total + 2 * memory.of_cache(programs, case.batch), programs)
        prompts = calls.random_batch(programs, case.batch)["tokens"]
        each.append(calls.decoding_calls(programs, prompts).first_token)
    times = latency.interleaved("Profiling the first token", each, config.repeats, config.seconds)
    for one, own in zip(group, times, strict=True):
        one.row["first_token_ms"] = np.median(own).round(4)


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


def _describe(case: Case, programs: Programs) -> Row:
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
        "peak_mb": None,
        "parameters": counts.parameters(architecture),
        "flops": case.flops(architecture),
        "collectives": None,
        "communication_mb": None,
        "pipeline_idle": round(idle_share(layout.mesh.shape["pipeline"], layout.microbatches), 4),
        "device": hardware.describe(layout.device.platform, layout.device.device_kind),
        "devices": layout.mesh.size,
        "mesh": str(layout.sizes),
        "dtype": architecture.dtype,
        "kernel": kernel_choice.used(architecture, programs.execution, case.training),
        "reason": None,
        **dict.fromkeys(("first_token_ms", "cache_mb") if case.decodes else ()),
    }


def _compile_and_check(group: list[Timed]) -> None:
    """Notes in the row the time to compile, and the memory."""
    ((case, programs, row),) = group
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
