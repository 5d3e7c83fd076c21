"""profile.csv: latency and memory of every shape, on random full-length inputs."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from wideattn import provenance, storage
from wideattn.config.schema import ProfileConfig, Study
from wideattn.config.sweep import Run, distinct_models, expand, identity, model_key, untuned
from wideattn.console import say
from wideattn.data.batches import Batch
from wideattn.errors import DoesNotFit
from wideattn.model import counts
from wideattn.parallel import hosts, mesh
from wideattn.parallel.layout import MeshLayout
from wideattn.parallel.pipeline import idle_share
from wideattn.profiling import communication, hardware, latency, memory
from wideattn.report import formats, tables
from wideattn.report.document import Paragraph
from wideattn.study.folder import StudyFolder
from wideattn.study.models import programs_for
from wideattn.training.programs import Programs, State

Row = dict[str, Any]
_MEASURED = ("latency_ms", "latency_p25_ms", "latency_p75_ms", "calls")


def ensure(study: Study, folder: StudyFolder, compiled: Mapping[str, Programs]) -> None:
    """Measures again only if the shapes, the code or the machine have changed."""
    earlier = hosts.on_main(folder.profile)
    if earlier is None or set(earlier.get("conditions", [])) != {
        hosts.on_main(lambda: _conditions(study))
    }:
        _write(folder, measure(study, compiled))


def command(study: Study, out: str | None) -> None:
    folder = StudyFolder.of(study, out)
    hosts.on_main(lambda: folder.check(study))
    _write(folder, table := measure(study, {}))
    if hosts.is_main():
        formats.show([*tables.cost(table), Paragraph(f"Profile: {folder.path / 'profile.csv'}")])


def _write(folder: StudyFolder, table: pd.DataFrame) -> None:
    hosts.on_main(lambda: storage.write_csv(folder.path / "profile.csv", table))


def measure(study: Study, compiled: Mapping[str, Programs]) -> pd.DataFrame:
    """`compiled` holds programs that training has used, by `model_key`."""
    rows: list[Row] = []
    # A sweep point at a time: its shapes are what is compared, and must all be in memory.
    for _, group in itertools.groupby(distinct_models(expand(study)), lambda r: untuned(r.point)):
        runs = list(group)
        alone = [(run, p) for run in runs for p in _readouts(run, mesh.one_device(run), compiled)]
        spread = [(run, p) for run in runs for p in _readouts(run, mesh.layout_for(run), compiled)]
        batch = runs[0].study.train.batch
        rows += _measure_together(alone, "inference", 1, study.profile)
        if batch > 1:
            rows += _measure_together(spread, "inference", batch, study.profile)
        rows += _measure_together(spread, "training", batch, study.profile)
    return pd.DataFrame(rows).assign(software=hardware.software(), conditions=_conditions(study))


def _readouts(run: Run, layout: MeshLayout, compiled: Mapping[str, Programs]) -> Iterator[Programs]:
    used = compiled.get(model_key(run))
    has_fast = run.study.model.pool == "cls" and not layout.splits_layers
    for fast in (True, False) if has_fast else (False,):
        if used and used.layout == layout and used.architecture.reads_one_row == fast:
            yield used
        else:
            yield programs_for(run, layout, fast_readout=fast)


def _measure_together(
    models: list[tuple[Run, Programs]], mode: str, batch: int, config: ProfileConfig
) -> list[Row]:
    title = f"Profiling {mode} at batch {batch}"
    say(title)
    rows, calls = [], []
    for run, programs in models:
        rows.append(row := _describe(run, programs, mode, batch))
        try:
            with memory.exhaustion_as_failure():
                calls.append(_prepare(run, programs, mode, batch, row))
        except DoesNotFit as error:
            row |= {"status": "does-not-fit", "reason": str(error)}
    times = latency.interleaved(title, calls, config.repeats, config.seconds)
    for row, own in zip((row for row in rows if row["status"] == "measured"), times, strict=True):
        row |= latency.summary(own)
    return rows


def _describe(run: Run, programs: Programs, mode: str, batch: int) -> Row:
    a = programs.architecture
    layout = programs.layout
    return {
        "shape": str(run.shape),
        "attention": a.attention,
        **untuned(run.point),
        "model": model_key(run),
        "mode": mode,
        "readout": "fast" if a.reads_one_row else "full",
        "batch": batch,
        "length": a.length,
        "status": "measured",
        **dict.fromkeys(_MEASURED),
        "compile_s": None,
        **dict.fromkeys(memory.Memory(0, 0, 0).in_megabytes()),
        "parameters": counts.parameters(a),
        "flops": (counts.step_flops if mode == "training" else counts.batch_flops)(a, batch),
        "collectives": None,
        "communication_mb": None,
        "pipeline_idle": round(idle_share(layout.mesh.shape["pipeline"], layout.microbatches), 4),
        "device": hardware.describe(layout.device),
        "devices": layout.mesh.size,
        "mesh": str(layout.sizes),
        "dtype": a.dtype,
        "reason": None,
    }


def _prepare(run: Run, programs: Programs, mode: str, batch: int, row: Row) -> Callable[[], Any]:
    """Compiles, notes time and memory in `row`, and returns the call to be timed."""
    training = mode == "training"
    program = programs.step if training else programs.inference(batch)
    needed = memory.needed(programs, program, training)
    row |= {"compile_s": round(programs.compile_seconds[program], 2)} | needed.in_megabytes()
    traffic = communication.traffic(program.as_text() or "")
    row |= {"collectives": traffic.collectives.total(), "communication_mb": traffic.size / 1e6}
    memory.check(needed.total, memory.available(programs.layout, run.study.mesh))

    a, rng = programs.architecture, np.random.default_rng(0)
    tokens = rng.integers(1, a.vocabulary, programs.tokens_shape(batch), np.uint16)
    labels, own = rng.integers(0, a.classes, batch, np.int32), programs.layout.own_rows(batch)
    inputs = programs.layout.put(
        Batch(tokens[own], labels[own], np.ones(len(own), np.float32)), batch
    )
    state: State = programs.initial(np.int32(0))
    if not training:
        frozen = programs.freeze(state.weights)
        return lambda: program(frozen, inputs.tokens)
    scalars = programs.scalars(0, 1e-6)

    def step() -> State:
        nonlocal state
        state, _ = program(state, inputs, *scalars)
        return state

    return step


def _conditions(study: Study) -> str:
    """A hash of all that a profile depends on."""
    runs = distinct_models(expand(study))
    models = [(run.shape, identity(run.study), run.study.train.accumulate) for run in runs]
    layouts = [mesh.layout_for(run) for run in runs]
    machine = [(hardware.describe(x.device), dict(x.mesh.shape)) for x in layouts]
    settings = study.model_dump(include={"profile", "mesh"})
    code = [provenance.model_hash(run.study.model.attention) for run in runs], hardware.software()
    return provenance.digest(models, machine, settings, code)
