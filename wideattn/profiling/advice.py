"""Settings that waste an accelerator, and what to set in their place."""

import itertools
import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence

from wideattn.parallel.sizes import Machine
from wideattn.profiling import estimates
from wideattn.profiling.chips import MOST_ON_ONE_HOST, Chip, Cluster
from wideattn.profiling.forecast import Forecast
from wideattn.system.console import some
from wideattn.system.errors import UserError
from wideattn.training.spec import RunSpec, resolve

# What `blocked` adds to a step. It is the difference between imdb-byte and imdb-byte-fused at 6x8,
# compiled for an H100.
_BYTES_A_SCORE = 55
# A step has hundreds of kernels, and a mesh adds collectives, each of which takes microseconds to
# start. Beside less work than this, they are most of a step.
_FILLING_SECONDS = 5e-3
_CHIPS_A_TPU_HOST = 4
_LEAST_FILL = 0.8  # of the tiles that a matrix takes


def lost_kernels(specs: Iterable[RunSpec]) -> list[str]:
    """A warning for each set of reasons why runs train without the platform's fused kernel."""
    costs: dict[str, dict[str, float]] = defaultdict(dict)
    for spec in specs:
        if spec.why_not_fused:
            config = spec.architecture.in_training
            heads = spec.train.batch * config.inputs * config.full_layers * config.heads
            costs[spec.why_not_fused][str(spec.shape)] = _BYTES_A_SCORE * heads * config.longest**2
    return [
        f"Training goes without the fused attention kernel. {reasons} Every score then passes "
        "through memory several times, which by formula adds to a step's traffic about "
        f"{', '.join(f'{size / 1e9:,.3g} GB for {shape}' for shape, size in by_shape.items())}, "
        "over all chips together."
        for reasons, by_shape in costs.items()
    ]


def poor_tiles(spec: RunSpec, chip: Chip) -> list[str]:
    """A warning for each side of a weight matrix that the chip would pad."""
    config, tensor = spec.architecture, spec.sizes.tensor
    share = " / mesh.tensor" if tensor > 1 else ""
    sides = {
        "model.width": config.width,
        f"model.mlp_dim{share}": config.mlp_dim // tensor,
        f"heads × model.head_dim{share}": config.heads * config.head_dim // tensor,
    }
    warnings = []
    for name, size in sides.items():
        padded = chip.tile * math.ceil(size / chip.tile)
        if size / padded < _LEAST_FILL:
            fault = f"fills {size / padded:.0%} of the {chip.name}'s tiles of {chip.tile}"
        elif chip.gpu and size % 8:
            fault = "is no multiple of 8, so arrays are copied and padded around each product"
        else:
            continue
        warnings.append(f"{name} = {size} {fault}; {padded} would take no more tiles.")
    return warnings


def remedy(forecast: Forecast, limit: float) -> str:
    """The settings that would bring a step within `limit` bytes for the least extra work."""
    config, sizes, study = forecast.spec.architecture, forecast.spec.sizes, forecast.run.study
    train, replicas = study.train, sizes.data * sizes.fsdp
    # The compiler's figure says how far off the formula for activations is for this model.
    guessed = estimates.activation_bytes(config, train, sizes, study.model.remat)
    state = estimates.state_bytes(config, train, sizes)
    correction = max(1, ((forecast.memory or limit) - state) / guessed)

    rows = train.batch // replicas // (study.mesh.microbatches or 1 if sizes.pipeline > 1 else 1)
    for remat, accumulate, fsdp in itertools.product(
        (study.model.remat, True),
        [parts for parts in range(train.accumulate, rows + 1) if rows % parts == 0],
        (sizes.fsdp, math.gcd(replicas, config.width)),
    ):
        new_sizes = sizes._replace(data=replicas // fsdp, fsdp=fsdp)
        new_train = train.model_copy(update={"accumulate": accumulate})
        needed = estimates.state_bytes(config, new_train, new_sizes)
        needed += correction * estimates.activation_bytes(config, new_train, new_sizes, remat)
        changes = []
        if fsdp != sizes.fsdp:
            changes += [f"mesh.fsdp = {fsdp}", f"mesh.data = {new_sizes.data}"]
        if accumulate != train.accumulate:
            changes.append(f"train.accumulate = {accumulate}")
        if remat != study.model.remat:
            changes.append("model.remat = true")
        if changes and needed <= limit:
            settings = " and ".join(changes)
            return f"Set {settings}, for about {needed / 1e9:.3g} GB, and plan again to check."
    return (
        "model.remat, train.accumulate and mesh.fsdp are not enough here. Split the model with "
        "mesh.tensor or mesh.pipeline, take more chips, or make it smaller."
    )


def side_by_side(
    forecasts: Sequence[Forecast], groups: int, target: Cluster, typed: Sequence[str]
) -> list[str]:
    """How to run a study whose models do not fill the mesh. `groups` of its runs can go apart."""
    small = [one.run.model_name for one in forecasts if one.step_seconds < _FILLING_SECONDS]
    chip, study = target.chip, shlex.join(typed)
    if not small or target.chips == 1:
        return []
    words = (
        f"Too small to fill {target.chips} chips: {some(small, most=4)}. Such a step mostly waits "
        "for kernels to start and for the other chips, so it takes far longer than its bound."
    )
    share = 1 if chip.gpu else _CHIPS_A_TPU_HOST
    try:
        alone = [resolve(one.run, Machine(chip.platform, share)) for one in forecasts]
    except UserError:  # the study asks for a larger mesh
        return [f"{words} Take fewer chips, with a smaller mesh."]
    if max(map(estimates.memory, alone)) > chip.usable_memory:
        return [f"{words} The largest needs the mesh, so give the small ones a study of their own."]
    if groups == 1 or (not chip.gpu and not target.machine.spans_hosts):
        return [f"{words} Fewer chips would be about as fast."]
    if not chip.gpu:
        where = "--zone ZONE --project PROJECT --out gs://BUCKET/results --max-hours HOURS"
        kind = f"{chip.name}-{target.chips * chip.counted_as}"
        command = f"python -m launch tpu run my-launch {study} --type {kind} --independent {where}"
    elif target.chips <= MOST_ON_ONE_HOST:
        command = f"wideattn compare {study} --set mesh.platform=gpu --jobs {target.chips}"
    else:
        command = f"python -m launch slurm {study} --gpus 1 --array {min(target.chips, groups)}"
    return [f"{words} Give each {'GPU' if chip.gpu else 'host'} runs of its own:", f"    {command}"]
