"""What one model would take of chips that are not here, by their compiler or by formula."""

from dataclasses import replace
from typing import Any, NamedTuple

from wideattn.config.sweep import Run
from wideattn.parallel.sizes import Machine
from wideattn.profiling import described, estimates, memory
from wideattn.profiling.chips import Cluster
from wideattn.profiling.roofline import Traffic, roofline, traffic_of
from wideattn.system.errors import DoesNotFit
from wideattn.training.programs import Programs
from wideattn.training.spec import RunSpec, resolve


class Forecast(NamedTuple):
    """A training step on one chip of the mesh, and inference on one chip alone."""

    run: Run
    spec: RunSpec
    served: RunSpec
    """The model on one chip."""
    memory: float | None
    """In bytes. None, like `traffic`, if the compiler refused a step that cannot fit."""
    traffic: Traffic | None
    step_seconds: float
    inference_seconds: list[float]
    """For one example, and for a training batch. Times are lower bounds."""
    program: str | None = None
    """The step as the compiler scheduled it."""
    bytes_moved: int | None = None
    kernels: int | None = None
    source: str = "estimated by formula, not run"


def by_formula(run: Run, target: Cluster) -> Forecast:
    chip, spec = target.chip, resolve(run, target.machine)
    served = resolve(run.for_inference(), Machine(chip.platform))
    batches = 1, spec.train.batch
    return Forecast(
        run,
        spec,
        served,
        estimates.memory(spec),
        estimates.traffic(spec),
        estimates.least_step_seconds(spec, chip),
        [estimates.least_inference_seconds(served.architecture, size, chip) for size in batches],
    )


def by_compiler(run: Run, target: Cluster, devices: list[Any] | None) -> Forecast:
    """The formulas' figures, and in their place the compiler's, if it has described `devices`."""
    chip, forecast = target.chip, by_formula(run, target)
    if not devices:
        return forecast

    def programs(spec: RunSpec) -> Programs:
        return Programs(
            replace(spec, tries_kernel=False), devices, described.compiler_options(chip)
        )

    sharded, length = programs(forecast.spec), forecast.spec.architecture.length
    try:
        with described.cudnn_assumed(), memory.exhaustion_as_failure():
            text = sharded.training.step(length).as_text()
    except DoesNotFit:
        return forecast._replace(memory=None, traffic=None)
    forecast = forecast._replace(
        memory=memory.of_a_run(sharded, one_step=True),
        traffic=traffic_of(text),
        program=text,
        source="memory compiled, not run, and times by formula",
    )
    if not chip.gpu:  # a TPU's program does not say what stays in the chip's own memory
        return forecast
    serving = programs(forecast.served)
    sizes = [(batch, length) for batch in (1, serving.train.batch)]
    with described.cudnn_assumed():
        inference = [serving.inference.logits(*size).as_text() for size in sizes]
    step = roofline(text, chip)
    return forecast._replace(
        step_seconds=step.least_seconds,
        inference_seconds=[roofline(each, chip).least_seconds for each in inference],
        bytes_moved=step.bytes_moved,
        kernels=step.kernels,
        source="compiled, not run",
    )
