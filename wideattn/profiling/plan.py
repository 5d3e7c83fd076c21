"""What a study will cost, found without training anything."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from wideattn.config.keys import show
from wideattn.config.schema import Study
from wideattn.config.sweep import (
    Run,
    as_columns,
    expand,
    models_of,
    parameter_budget,
    untuned,
)
from wideattn.inference import diagnostics
from wideattn.model import counts
from wideattn.profiling import budgets, hardware, memory
from wideattn.report.render.document import Block, Paragraph, Table
from wideattn.report.sections import aspect, collapse
from wideattn.results.records import Measured
from wideattn.system.console import progress
from wideattn.system.errors import DoesNotFit
from wideattn.training.programs import Programs
from wideattn.training.spec import resolve


def plan(study: Study) -> list[Block]:
    runs, resolved = expand(study), [(run, resolve(run)) for run in models_of(study)]
    work = budgets.workloads(runs, resolved)
    models = [(one.run, Programs(resolve(one.run))) for one in work]
    rows, correlations = [], []
    with progress("Compiling", len(models)) as update:
        for run, programs in models:
            rows.append(_row(run, programs))
            if rows[-1]["fits"] == "yes" and not programs.source:
                with suppress(DoesNotFit), memory.exhaustion_as_failure():  # it takes width²
                    correlations.append(_token_correlation(run, programs))
            update(len(rows))
    layout = models[0][1].layout
    limit = memory.available(models[0][1])
    device = hardware.describe(layout.device.platform, layout.device.device_kind)
    points = len({str(run.point) for run in runs})
    of_a_step = [programs.spec.step_flops for _, programs in models]
    flops = sum(one.all_steps * cost for one, cost in zip(work, of_a_step, strict=True))
    counted = f"{len(runs) / points / len(study.seeds):.3g} shapes × {len(study.seeds)} seeds"
    caption = (
        "FLOPs are by formula, at full length, of one example and of the longest run. Memory is "
        "the compiler's figure for a training step on one device, with optimiser and best weights."
    )
    return [
        Paragraph(
            f"{study.name}: {len(runs)} runs = {counted} × {points} sweep point(s), on "
            f"{layout.mesh.size} × {device} with {limit / 1e9:.3g} GB each. "
            f"Together they train for {flops / 1e12:,.4g} TFLOPs."
        ),
        *budgets.of_the_search(work, of_a_step),
        Table("plan", pd.DataFrame(rows), caption),
        *([collapse.by_layer_table(correlations)] if correlations else []),
        *map(aspect.suggestion, _in_blocks(study, resolved)),
        *budgets.remarks(study, resolved, collapse.warnings(correlations)),
    ]


def _in_blocks(study: Study, models: budgets.Models) -> list[int]:
    """At each size, the weights in the blocks."""
    if study.hold != "total":
        return study.sizes or [parameter_budget(study)]
    deepest = {run.point.get("parameters"): spec for run, spec in reversed(models)}
    return sorted(counts.block_weights(spec.architecture) for spec in deepest.values())


def _token_correlation(run: Run, programs: Programs) -> Measured:
    config = programs.architecture
    like = programs.abstract_tokens(diagnostics.EXAMPLES, config.length)
    tokens = np.random.default_rng(0).integers(1, config.vocabulary, like.shape, like.dtype)
    found = programs.token_correlation(programs.initial_state(run.seed).weights, tokens)
    swept = (f"{key} = {show(value)}" for key, value in untuned(run.point).items())
    return Measured(", ".join([str(run.shape), *swept]), "initial", found)


def _row(run: Run, programs: Programs) -> dict[str, Any]:
    config, train = programs.architecture, programs.train
    flops = counts.forward_flops(config, config.reads_one_row)
    try:
        with memory.exhaustion_as_failure():
            size = memory.of_a_run(programs)
        needed = f"{size / 1e9:.3g}"
        fits = size <= memory.available(programs)
    except DoesNotFit:
        needed, fits = "", False
    return {
        "shape": str(run.shape),
        **as_columns(untuned(run.point)),
        "parameters": f"{counts.parameters(config):,}",
        "GFLOPs, full": f"{counts.forward_flops(config, fast=False) / 1e9:.3g}",
        "GFLOPs, as run": f"{flops / 1e9:.3g}",
        "TFLOPs a run": f"{programs.spec.step_flops * train.steps / 1e12:,.2f}",
        "memory, GB": needed,
        "fits": "yes" if fits else "no",
    }
