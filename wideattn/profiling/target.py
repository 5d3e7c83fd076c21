"""A plan for hardware that is not here: its tables, warnings and files.

`SHAPE.hlo` is a compiled step, and `plan.csv` has a row a model, whatever its seeds, rates and
budgets:

- `memory_bytes`, `fits`: What a run needs on one chip, and whether `mesh.memory_gb` allows it.
- `collectives`, `collective_bytes`: The exchanges between chips in a step, such as the sum of their
  gradients, and what they leave on one chip.
- `kernel`: The attention kernel of training.
- `bytes_moved`, `kernels`: The traffic to and from one chip's memory in a step, and the number of
  kernels that cause it.
- `least_step_ms`, `most_flops_utilisation`, `least_chip_hours`: A lower bound on a step's time, the
  share of the peak FLOP/s that it would mean, and the cost of its longest run at that speed.
- `runs`, `least_hours`: The model's runs, and the time that they and the trials of its rate
  take, one after another.
- `least_inference_ms`, `least_batch_inference_ms`: The same bound for inference on one chip, for
  one example and for `train.batch`.
- `source`: Whether the row was compiled or estimated. On a TPU, and for a step that the compiler
  refuses, times are by formula.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from etils import epath

from wideattn.config.data import DataConfig
from wideattn.config.order import inseparable
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, as_columns, distinct_models, expand, untuned
from wideattn.data import dataset, preparation
from wideattn.data.tasks import task_of
from wideattn.model import counts
from wideattn.model.decoding import can_decode
from wideattn.parallel import kernel_choice
from wideattn.parallel.pipeline import idle_share
from wideattn.parallel.sizes import sizes_for
from wideattn.profiling import advice, budgets, described, estimates
from wideattn.profiling.chips import Chip, Cluster
from wideattn.profiling.forecast import Forecast, by_compiler
from wideattn.report.render.document import Block, Paragraph, Table
from wideattn.report.status import duration
from wideattn.store import storage
from wideattn.store.owned import Output
from wideattn.system.console import progress
from wideattn.training.spec import resolve

# The columns of plan.csv that each table shows: their headings, and how a number is written.
_MEMORY = {
    "mesh": ("mesh", str),
    "parameters": ("parameters", "{:,}".format),
    "memory_bytes": ("GB a chip", lambda size: f"{size / 1e9:.3g}"),
    "fits": ("fits", lambda fits: "yes" if fits else "no"),
    "collectives": ("collectives a step", str),
    "collective_bytes": ("MB a step", lambda size: f"{size / 1e6:,.1f}"),
    "pipeline_idle": ("pipeline idle", "{:.0%}".format),
}
_TIME = {
    "kernel": ("kernel", str),
    "bytes_moved": ("GB moved", lambda size: f"{size / 1e9:.3g}"),
    "kernels": ("kernels", "{:,.0f}".format),
    "most_flops_utilisation": ("of peak, at most", "{:.0%}".format),
    "least_step_ms": ("step, ms, at least", "{:.3g}".format),
    "least_inference_ms": ("one example, ms, at least", "{:.3g}".format),
    "least_batch_inference_ms": ("a batch, ms, at least", "{:.3g}".format),
    "runs": ("runs", str),
    "least_hours": ("all, at least", lambda hours: duration(3600 * hours)),
}


def plan(
    study: Study,
    name: str,
    download: bool = False,
    out: epath.Path | None = None,
    typed: Sequence[str] = ("STUDY",),
) -> list[Block]:
    """The plan of `study` on the target `name`. `out` gets plan.csv and the compiled steps.

    `typed` are the arguments that gave the study, for the command that the plan may suggest.
    """
    target, runs = Cluster.parse(name), expand(study)
    chip, distinct = target.chip, distinct_models(runs)
    for run in distinct:
        sizes_for(run, target.chips, target.machine.spans_hosts)
    data = {_data_note(config, download) for config in {run.study.data for run in runs}}
    devices, forecasts = described.devices(target), []
    resolved = [(run, resolve(run, target.machine)) for run in distinct]
    work = budgets.workloads(runs, resolved)
    models = [one.run for one in work]
    if out:
        Output(out, "plan").check(["plan.csv", *(f"{run.model_name}.hlo" for run in models)])
    with progress(f"Planning for {name}", len(models)) as update:
        for run in models:
            forecasts.append(by_compiler(run, target, devices))
            update(len(forecasts))
    rows = pd.DataFrame([_row(*pair, target) for pair in zip(forecasts, work, strict=True)])
    if out:
        steps = {f"{one.run.model_name}.hlo": one.program for one in forecasts if one.program}
        Output(out, "plan").write(steps | {"plan.csv": storage.as_csv(rows.assign(target=name))})
    hours = rows.least_hours.sum()
    summary = (
        f"{study.name}: {len(runs)} runs on {name}, {target.chips} chip(s) of "
        f"{_memory_note(chip, study.mesh.memory_gb)}; {'; or '.join(rows.source.unique())}. "
        f"One after another they take at least {duration(3600 * hours)}, which is "
        f"{hours * target.chips:.3g} chip-hours."
    )
    warnings = []
    for forecast, fits in zip(forecasts, rows.fits, strict=True):
        warnings += advice.poor_tiles(forecast.spec, chip)
        if idle := target.chips - forecast.spec.sizes.devices:
            warnings.append(f"The mesh leaves {idle} of the chips idle; set mesh.data = -1.")
        if not fits:
            remedy = advice.remedy(forecast, _limit(forecast.run, chip))
            warnings.append(f"{forecast.run.model_name} does not fit. {remedy}")
    how = advice.side_by_side(forecasts, len(inseparable(runs)), target, typed)
    names = [
        "shape",
        *dict.fromkeys(key for run in models for key in as_columns(untuned(run.point))),
    ]
    return [
        Paragraph(summary),
        *budgets.of_the_search(work, [one.step_seconds for one in forecasts]),
        Table("plan", _shown(rows, names, _MEMORY), _memory_caption(chip, bool(devices))),
        Table("time", _shown(rows, names, _TIME), _time_caption(chip, bool(devices))),
        *_decoding(forecasts, target),
        *map(Paragraph, sorted(data)),
        *budgets.remarks(study, resolved, warnings),
        *map(Paragraph, how),
    ]


def _limit(run: Run, chip: Chip) -> float:
    memory_gb = run.study.mesh.memory_gb
    return 1e9 * memory_gb if memory_gb else chip.usable_memory


def _row(forecast: Forecast, work: budgets.Workload, target: Cluster) -> dict[str, Any]:
    """A row of plan.csv."""
    run, spec, traffic, chip = forecast.run, forecast.spec, forecast.traffic, target.chip
    config, sizes, chip_seconds = (
        spec.architecture,
        spec.sizes,
        forecast.step_seconds * target.chips,
    )
    return {
        "shape": str(run.shape),
        **as_columns(untuned(run.point)),
        "mesh": str(sizes),
        "kernel": kernel_choice.used(config, spec.execution, training=True),
        "width": config.width,
        "parameters": counts.parameters(config),
        "memory_bytes": forecast.memory,
        "fits": forecast.memory is not None and forecast.memory <= _limit(run, chip),
        "collectives": str(traffic) if traffic else None,
        "collective_bytes": traffic.size if traffic else None,
        "pipeline_idle": idle_share(sizes.pipeline, spec.microbatches),
        "bytes_moved": forecast.bytes_moved,
        "kernels": forecast.kernels,
        "most_flops_utilisation": spec.step_flops / chip_seconds / chip.flops,
        "least_step_ms": 1e3 * forecast.step_seconds,
        "least_inference_ms": 1e3 * forecast.inference_seconds[0],
        "least_batch_inference_ms": 1e3 * forecast.inference_seconds[1],
        "runs": work.runs,
        "least_hours": forecast.step_seconds * work.all_steps / 3600,
        "least_chip_hours": chip_seconds * spec.train.steps / 3600,
        "source": forecast.source,
    }


def _shown(rows: pd.DataFrame, names: list[str], columns: dict[str, Any]) -> pd.DataFrame:
    """The columns that have a figure, as text, after those that name a row."""
    cells = {
        heading: rows[column].map(write, na_action="ignore")
        for column, (heading, write) in columns.items()
        if rows[column].notna().any()
    }
    return rows[names].assign(**cells)


def _memory_caption(chip: Chip, compiled: bool) -> str:
    if compiled:
        source = f"the {chip.platform.upper()} compiler's, for the real training step"
    else:
        extra = "cuda-compiler" if chip.gpu else "tpu"
        source = (
            f'rough estimates by formula; pip install "wideattn[{extra}]" brings the real '
            "compiler, which needs Linux and no such chip"
        )
    return (
        f"Memory and collectives are {source}. MB a step is what the collectives leave on one chip."
    )


def _time_caption(chip: Chip, compiled: bool) -> str:
    if compiled and chip.gpu:
        method = (
            "Compiled, not run. Each kernel takes the longer of its bytes at the memory's "
            "bandwidth and its products at the peak FLOP/s, and a time is the sum over kernels"
        )
    else:
        method = "By formula, not run. A time is that of the chip's peak FLOP/s or bandwidth"
    return (
        f"{method}. Communication, launches, evaluation and start-up are free, so real times are "
        "longer. One example and a batch are inference at full length, on one chip."
    )


def _decoding(forecasts: list[Forecast], target: Cluster) -> list[Table]:
    rows = []
    for forecast in forecasts:
        run, sizes, config = forecast.run, forecast.spec.sizes, forecast.served.architecture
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


def _memory_note(chip: Chip, memory_gb: float | None) -> str:
    note = f"{chip.memory / 1e9:.3g} GB"
    if memory_gb:
        note += f", of which mesh.memory_gb allows {memory_gb:g} GB"
    elif chip.usable_memory < chip.memory:
        note += f", of which JAX takes {chip.usable_memory / 1e9:.3g} GB"
    return note


def _data_note(config: DataConfig, download: bool) -> str:
    task = task_of(config.task)
    if task.is_corpus and not config.path:  # its models are known without it
        return "Data: NOT CHECKED, since data.path is not set."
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
