"""A plan for hardware that is not here. The TPU compiler needs no TPU."""

import importlib.util
import os
from collections import Counter
from dataclasses import replace
from typing import Any

import jax
import pandas as pd
from jax.experimental import topologies

from wideattn.config.blind_spots import blind_spots
from wideattn.config.data import DataConfig
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, distinct_models, expand, model_key, untuned
from wideattn.console import progress
from wideattn.data import dataset, preparation
from wideattn.data.tasks import task_of
from wideattn.errors import DoesNotFit
from wideattn.model import counts
from wideattn.model.attention import kernels
from wideattn.model.decoding import can_decode
from wideattn.parallel import mesh
from wideattn.parallel.pipeline import idle_share
from wideattn.parallel.sizes import Sizes, microbatches, sizes_for
from wideattn.profiling import communication, estimates, memory
from wideattn.profiling.chips import Chip, Target
from wideattn.report.document import Block, Paragraph, Table
from wideattn.training.models import architecture, budget, planned_execution
from wideattn.training.objectives import objective_of
from wideattn.training.programs import Programs

_MOST_ON_ONE_HOST = 8


def plan(study: Study, name: str, download: bool = False) -> list[Block]:
    target, runs = Target.parse(name), expand(study)
    models = [(run, sizes_for(run, target.chips)) for run in distinct_models(runs)]
    for _, sizes in models:
        if target.topology and target.chips > _MOST_ON_ONE_HOST:
            mesh.check_takes_all(sizes, target.chips)
    data = {_data_note(config, download) for config in {run.study.data for run in runs}}
    devices = described_devices(target)
    repeats, rows, hours = Counter(map(model_key, runs)), [], 0.0
    with progress(f"Planning for {name}", len(models)) as update:
        for run, sizes in models:
            row, chip_hours = _row(run, sizes, target, devices)
            rows.append(row)
            hours += chip_hours * repeats[model_key(run)]
            update(len(rows))
    if devices:
        source = "Memory and collectives are the TPU compiler's, for the real training step."
    else:
        source = "Memory and collectives are rough estimates by formula"
        source += '; the extra "tpu" brings the real compiler.' if target.topology else "."
    caption = (
        f"{source} Nothing was run. MB a step is what the collectives leave on one chip. Times are "
        "lower bounds: the chips' peak FLOP/s or memory bandwidth, with free communication, "
        "evaluation and start-up."
    )
    summary = (
        f"{study.name}: {len(runs)} runs on {name}, {target.chips} chip(s) of "
        f"{_memory_note(target.chip)}. Lower bound for them all: {hours:.3g} chip-hours."
    )
    warnings = [f"Warning: {spot}" for spot in blind_spots(runs)]
    table = Table("plan", pd.DataFrame(rows), caption)
    notes = map(Paragraph, [*sorted(data), *warnings])
    return [Paragraph(summary), table, *_decoding(models, target), *notes]


def _decoding(models: list[tuple[Run, Sizes]], target: Target) -> list[Table]:
    rows = []
    for run, sizes in models:
        config = architecture(run, "tpu" if target.topology else "gpu")
        for batch in dict.fromkeys([1, run.study.train.batch]) if can_decode(config) else ():
            seconds = estimates.least_token_seconds(config, sizes, batch, target.chip)
            rows.append(
                {
                    "shape": str(run.shape),
                    **untuned(run.point),
                    "batch": batch,
                    "cache, MB a chip": f"{estimates.cache_bytes(config, sizes, batch) / 1e6:,.1f}",
                    "token, ms, at least": f"{1e3 * seconds:.3g}",
                    "collectives a token": estimates.token_collectives(config, sizes),
                }
            )
    caption = (
        "Decoding the last position, by formula. The bound is one read of the layers' weights and "
        "of the cache, or the products if those take longer. A token also waits for each "
        "collective of mesh.tensor in turn, which the bound leaves out."
    )
    return [Table("decoding", pd.DataFrame(rows), caption)] if rows else []


def _memory_note(chip: Chip) -> str:
    note = f"{chip.memory / 1e9:.3g} GB"
    if chip.usable_memory < chip.memory:
        note += f", of which JAX takes {chip.usable_memory / 1e9:.3g} GB"
    return note


def _data_note(config: DataConfig, download: bool) -> str:
    task = task_of(config.task)
    if not config.path:
        task.read(config)  # refuses what cannot be had, and fetches nothing yet
        if task.without_path == "generated":
            return "Data: generated on each host, so there is nothing to fetch."
    if not (config.path or download or preparation.is_prepared(config)):
        return (
            "Data: NOT CHECKED. Each host would have to download it. "
            "Try that now with --download, or set data.path."
        )
    return f"Data: read and checked, {len(dataset.load(config).train):,} training examples."


def described_devices(target: Target) -> list[Any] | None:
    """Devices that can be compiled for and not run on, if the TPU library is installed."""
    if not target.topology or not importlib.util.find_spec("libtpu"):
        return None
    chip = target.chip
    kind = f"{chip.name.replace('v5e', 'v5litepod')}-{target.chips * chip.counted_as}"
    # Told all this, the library asks no metadata service.
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1",
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_WORKER_ID="0",
        TPU_ACCELERATOR_TYPE=kind,
        ALLOW_MULTIPLE_LIBTPU_LOAD="1",  # its lock guards chips, and compiling takes none
    )
    jax.config.update("jax_platforms", "cpu")
    options: dict[str, Any] = {"chip_config_name": "megacore"} if chip.counted_as == 2 else {}
    if target.chips == 1:
        options["chips_per_host_bounds"] = (1, 1, 1)
    name = f"{chip.name.replace('v5p', 'v5')}:{target.topology}"
    return topologies.get_topology_desc(name, "tpu", **options).devices


def _row(
    run: Run, sizes: Sizes, target: Target, devices: list[Any] | None
) -> tuple[dict[str, Any], float]:
    train, parts = budget(run), microbatches(run, sizes)
    platform = "tpu" if target.topology else "gpu"
    config = architecture(run, platform, pipelined=sizes.pipeline > 1)
    execution = planned_execution(run, config, platform)
    needed: float | None = estimates.memory(config, train, sizes, execution.remat)
    traffic: communication.Traffic | None = estimates.traffic(config, train, sizes, parts)
    if devices:
        on_mesh = replace(execution, layout=mesh.layout_for(run, devices))
        programs = Programs(config, on_mesh, objective_of(run.study), run.study.train)
        try:
            with memory.exhaustion_as_failure():
                needed = memory.of_a_run(programs, one_step=True)
            traffic = communication.traffic(programs.step().as_text() or "")
        except DoesNotFit:  # the compiler refuses, and gives no program to measure
            needed = traffic = None
    limit = 1e9 * (run.study.mesh.memory_gb or 0) or target.chip.usable_memory
    seconds = estimates.least_step_seconds(config, train, sizes, parts, target.chip)
    hours = seconds * train.steps * target.chips / 3600
    row = {
        "shape": str(run.shape),
        **untuned(run.point),
        "mesh": str(sizes),
        "kernel": kernels.used(config, execution, training=True),
        "parameters": f"{counts.parameters(config):,}",
        "GB a chip": needed and f"{needed / 1e9:.3g}",
        "fits": "yes" if needed and needed <= limit else "no",
        "collectives a step": traffic and str(traffic),
        "MB a step": traffic and f"{traffic.size / 1e6:,.1f}",
        "pipeline idle": f"{idle_share(sizes.pipeline, parts):.0%}",
        "step, ms, at least": f"{1e3 * seconds:.3g}",
        "chip-hours a run, at least": f"{hours:.3g}",
    }
    return row, hours
