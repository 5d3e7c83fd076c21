"""What one model would take of chips that are not here, by their compiler or by formula."""

from dataclasses import replace
from typing import Any, NamedTuple

from wideattn.config.sweep import Run
from wideattn.model.architecture import Architecture
from wideattn.model.execution import Execution
from wideattn.objectives import objective_of
from wideattn.parallel import mesh
from wideattn.parallel.layout import MeshLayout
from wideattn.parallel.sizes import Sizes, microbatches, sizes_for
from wideattn.profiling import communication, described, estimates, memory
from wideattn.profiling.chips import Cluster
from wideattn.profiling.roofline import roofline
from wideattn.system.errors import DoesNotFit
from wideattn.training.models import architecture, budget, planned_execution
from wideattn.training.programs import Programs


class Forecast(NamedTuple):
    """A training step on one chip of the mesh, and inference on one chip alone."""

    run: Run
    config: Architecture
    execution: Execution
    sizes: Sizes
    memory: float | None
    """In bytes. None, like `traffic`, if the compiler refused a step that cannot fit."""
    traffic: communication.Traffic | None
    step_seconds: float
    inference_seconds: list[float]
    """For one example, and for a training batch. Times are lower bounds."""
    program: str | None = None
    """The step as the compiler scheduled it."""
    bytes_moved: int | None = None
    kernels: int | None = None


def by_formula(run: Run, target: Cluster) -> Forecast:
    chip, train, sizes = target.chip, budget(run), sizes_for(run, target.chips)
    config = architecture(run, chip.platform, pipelined=sizes.pipeline > 1)
    execution, parts = planned_execution(run, config, chip.platform), microbatches(run, sizes)
    served = architecture(run, chip.platform)
    return Forecast(
        run,
        config,
        execution,
        sizes,
        estimates.memory(run, config, sizes, chip.platform),
        estimates.traffic(config, train, sizes, parts),
        estimates.least_step_seconds(config, train, sizes, parts, chip),
        [estimates.least_inference_seconds(served, batch, chip) for batch in (1, train.batch)],
    )


def by_compiler(run: Run, target: Cluster, devices: list[Any]) -> Forecast:
    """The formulas' figures, with those that the compiler gives in their place."""
    chip, forecast = target.chip, by_formula(run, target)

    def programs(config: Architecture, layout: MeshLayout) -> Programs:
        execution = replace(forecast.execution, layout=layout)
        options = described.compiler_options(chip)
        return Programs(config, execution, objective_of(run.study), run.study.train, options)

    sharded = programs(forecast.config, mesh.layout_for(run, devices))
    try:
        with described.cudnn_assumed(), memory.exhaustion_as_failure():
            text = sharded.training.step(forecast.config.length).as_text()
    except DoesNotFit:
        return forecast._replace(memory=None, traffic=None)
    forecast = forecast._replace(
        memory=memory.of_a_run(sharded, one_step=True),
        traffic=communication.traffic(text),
        program=text,
    )
    if not chip.gpu:  # a TPU's program does not say what stays in the chip's own memory
        return forecast
    serving = programs(architecture(run, chip.platform), mesh.on_device(devices[0]))
    sizes = [(batch, forecast.config.length) for batch in (1, serving.train.batch)]
    with described.cudnn_assumed():
        inference = [serving.inference.logits(*size).as_text() for size in sizes]
    step = roofline(text, chip)
    return forecast._replace(
        step_seconds=step.least_seconds,
        inference_seconds=[roofline(each, chip).least_seconds for each in inference],
        bytes_moved=step.bytes_moved,
        kernels=step.kernels,
    )
