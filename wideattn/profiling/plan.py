"""What a study will cost, found without training anything."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from wideattn.config.blind_spots import blind_spots
from wideattn.config.keys import show
from wideattn.config.schema import Study
from wideattn.config.sweep import (
    Run,
    as_columns,
    expand,
    model_key,
    models_of,
    parameter_budget,
    untuned,
)
from wideattn.inference import diagnostics
from wideattn.model import counts
from wideattn.profiling import advice, hardware, ladder, memory, token_budget
from wideattn.report.render.document import Block, Paragraph, Table
from wideattn.report.sections import aspect, collapse
from wideattn.results.similarity import Measured
from wideattn.system.console import progress
from wideattn.system.errors import DoesNotFit
from wideattn.training.models import budget, capability_of, initial_state, programs_for
from wideattn.training.programs import Programs

_LABELLING = (
    "The total leaves out the teacher's labelling, which takes its forward GFLOPs for each text. "
    "`wideattn prepare` counts the texts."
)


def plan(study: Study) -> list[Block]:
    runs, distinct = expand(study), models_of(study)
    models = [(run, programs_for(run, train=budget(run))) for run in distinct]
    rows, correlations = [], []
    with progress("Compiling", len(models)) as update:
        for run, programs in models:
            rows.append(_row(run, programs))
            if rows[-1]["fits"] == "yes":
                with suppress(DoesNotFit), memory.exhaustion_as_failure():  # it takes width²
                    correlations.append(_token_correlation(run, programs))
            update(len(rows))
    layout = models[0][1].layout
    device, limit = layout.device, memory.available(layout, study.mesh)
    lost = advice.lost_kernels(distinct, device.platform, capability_of(device))
    sized = [(run, counts.block_weights(programs.architecture)) for run, programs in models]
    points = len({str(run.point) for run in runs})
    flops = {model_key(run): counts.step_flops(p.architecture, p.train.batch) for run, p in models}
    counted = f"{len(runs) / points / len(study.seeds):.3g} shapes × {len(study.seeds)} seeds"
    warnings = [*blind_spots(runs), *lost, *ladder.warnings(study, distinct)]
    caption = (
        "FLOPs are by formula, at full length; GFLOPs are for one example. Memory is the "
        "compiler's figure for a training step on one device, with the optimiser and best weights."
    )
    return [
        Paragraph(
            f"{study.name}: {len(runs)} runs = {counted} × {points} sweep point(s), on "
            f"{layout.mesh.size} × {hardware.describe(device)} with {limit / 1e9:.3g} GB each. "
            f"Together they train for {ladder.total_cost(runs, flops) / 1e12:,.4g} TFLOPs."
        ),
        Table("plan", pd.DataFrame(rows), caption),
        *([aspect.widths(study, sized)] if study.hold == "params" else []),
        *map(aspect.suggestion, study.sizes or [parameter_budget(study)]),
        *([Paragraph(_LABELLING)] if any(run.study.train.teacher for run in distinct) else []),
        *token_budget.notes(distinct, device.platform),
        *([collapse.by_layer_table(correlations)] if correlations else []),
        *(Paragraph(f"Warning: {w}") for w in (*warnings, *collapse.warnings(correlations))),
    ]


def _token_correlation(run: Run, programs: Programs) -> Measured:
    config = programs.architecture
    like = programs.abstract_tokens(diagnostics.EXAMPLES, config.length)
    tokens = np.random.default_rng(0).integers(1, config.vocabulary, like.shape, like.dtype)
    found = programs.token_correlation(initial_state(run, programs).weights, tokens)
    swept = (f"{key} = {show(value)}" for key, value in untuned(run.point).items())
    return Measured(", ".join([str(run.shape), *swept]), "initial", found)


def _row(run: Run, programs: Programs) -> dict[str, Any]:
    config, train = programs.architecture, programs.train
    flops = counts.forward_flops(config, config.reads_one_row)
    try:
        with memory.exhaustion_as_failure():
            size = memory.of_a_run(programs)
        needed = f"{size / 1e9:.3g}"
        fits = size <= memory.available(programs.layout, run.study.mesh)
    except DoesNotFit:
        needed, fits = "", False
    return {
        "shape": str(run.shape),
        **as_columns(untuned(run.point)),
        "parameters": f"{counts.parameters(config):,}",
        "GFLOPs, full": f"{counts.forward_flops(config, fast=False) / 1e9:.3g}",
        "GFLOPs, as run": f"{flops / 1e9:.3g}",
        "TFLOPs a run": f"{counts.step_flops(config, train.batch) * train.steps / 1e12:,.2f}",
        "memory, GB": needed,
        "fits": "yes" if fits else "no",
    }
