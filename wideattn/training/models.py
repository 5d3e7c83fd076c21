"""From a run's settings to its model, how that is run, and its programs."""

import re
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wideattn.config.schema import Study
from wideattn.config.shapes import Shape
from wideattn.config.sweep import Run, single_run
from wideattn.config.train import TrainConfig
from wideattn.data import dataset
from wideattn.data.source import Signature
from wideattn.data.tasks import task_of
from wideattn.data.tokens import encoders
from wideattn.data.transfer import transfer_set
from wideattn.model import attention, blocks, counts
from wideattn.model.architecture import Architecture
from wideattn.model.attention import trial
from wideattn.model.execution import Execution
from wideattn.model.settings.definition import ModelDefinition
from wideattn.model.settings.section import is_own
from wideattn.model.transformer import Transformer
from wideattn.model.weights import Blueprint
from wideattn.objectives import objective_of
from wideattn.parallel import kernel_check, kernel_choice, mesh
from wideattn.parallel.layout import MeshLayout
from wideattn.pretrained import checkpoint, folding
from wideattn.pretrained.checkpoint import Arrays
from wideattn.system import plugins
from wideattn.system.errors import UserError
from wideattn.training.programs import Programs
from wideattn.training.step import State

_MOST_UNROLLED = 32  # layers; the time to compile grows with their number


def build_model(study: Study, shape: str, seed: int = 0) -> Transformer:
    """The untrained model that a run of this shape and seed starts from. Dropout is off."""
    run = single_run(study, Shape.parse(shape), seed, {})
    device = jax.local_devices()[0]
    config = architecture(run, device.platform)
    blueprint = Blueprint(config, execution_on(device, run, config))
    given = jax.tree.map(jnp.asarray, pretrained_weights(run, config))
    return blueprint.model(blueprint.initial(seed) | given)


def pretrained_weights(run: Run, config: Architecture) -> Arrays:
    """The weights that the run starts from in place of random ones."""
    if not (source := run.study.model.checkpoint):
        return {}
    return folding.folded(checkpoint.read(source), config, encoders.of(run.study.data).table)


def initial_state(run: Run, programs: Programs) -> State:
    state = programs.training.initial(np.int32(run.seed))
    placed = {  # every host has the pretrained weights whole
        name: jax.make_array_from_callback(x.shape, state.weights[name].sharding, x.__getitem__)
        for name, x in pretrained_weights(run, programs.architecture).items()
    }
    return programs.training.starting_from(state.weights | placed) if placed else state


def architecture(
    run: Run,
    platform: str,
    pipelined: bool = False,
    signature: Signature | None = None,
    is_trained: bool = False,
) -> Architecture:
    """The run's model, for a platform that need not be here. It refuses what cannot be built."""
    model, data = run.study.model, run.study.data
    settings = model.model_dump(include=set(ModelDefinition.model_fields))
    if pipelined:  # every stage runs the same program
        settings["fast_readout"] = False
    if model.dtype == "auto":
        settings["dtype"] = "float32" if platform == "cpu" else "bfloat16"
    signature = signature or dataset.signature(data)
    settings["head"] = objective_of(run.study).head(signature.inputs)
    if model.pretrained:
        settings |= {"embedding": "bert", "head": "linear"}
    if model.patch and (side := task_of(data.task).image_side):
        settings |= {"embedding": "patches", "image_side": side(data)}
    settings["denoising"] = run.study.train.denoise > 0
    config = Architecture(
        **settings, **run.shape._asdict(), **signature._asdict(), length=data.positions
    )
    load_own_parts(config)
    if not is_trained:  # a finished run opens as it is
        _check_attention_is_built(config)
    return config


def load_own_parts(config: Architecture) -> None:
    """Imports a user's block and attention, from the working folder too, and checks them."""
    for key, name in {"model.attention": config.attention, "model.block": config.block}.items():
        if is_own(name):
            plugins.load(key, name)
    try:
        blocks.type_of(config.block)
        attention.check_can_build(config)
    except ValueError as error:
        raise UserError(str(error)) from None


def _check_attention_is_built(config: Architecture) -> None:
    built = blocks.type_of(config.block).attention_type(config)
    asked = attention.type_of(config.attention)
    if not config.attention_traits.is_softmax and not issubclass(built, asked):
        raise UserError(
            f'model.attention = "{config.attention}" cannot be had with {config.block}, which '
            f"builds an attention of its own, {built.__name__}. It needs softmax attention."
        )


def block_weights_of(run: Run) -> int:
    """The weights in the blocks' matrices, counted on the model itself. It reads no data."""
    signature = task_of(run.study.data.task).assumed_signature(run.study.data)
    return counts.block_weights(architecture(run, "cpu", signature=signature))


def planned_execution(
    run: Run, config: Architecture, platform: str, capability: float | None = None
) -> Execution:
    """How the model would run on a platform, which need not be here."""
    model = run.study.model
    kernel = kernel_choice.chosen(config, model.kernel, platform, capability)
    if model.unroll == "auto":  # under remat a loop keeps little, so there is little to save
        unroll = platform == "gpu" and len(config.order) <= _MOST_UNROLLED and not model.remat
    else:
        unroll = model.unroll
    # Other attention types, and a user's block, may hold weights for each position.
    takes_any_length = attention.traits_of(config).is_softmax and not is_own(config.block)
    multiple = 8 if platform == "gpu" and takes_any_length else 1
    return Execution(platform, kernel, model.remat, unroll=unroll, length_multiple=multiple)


def execution_on(device: Any, run: Run, config: Architecture, all_hosts: bool = False) -> Execution:
    """A kernel that "auto" chose is tried first, by `all_hosts` together if they share a mesh."""
    execution = planned_execution(run, config, device.platform, capability_of(device))
    if run.study.model.kernel == "auto":
        return kernel_check.checked(config, execution, all_hosts)
    return execution


def capability_of(device: Any) -> float | None:
    """Another maker's GPU has a name here, such as gfx942."""
    if device.platform != "gpu":
        return None
    number = re.fullmatch(r"\d+\.\d+", str(getattr(device, "compute_capability", "")))
    return float(number[0]) if number else 0.0


def budget(run: Run) -> TrainConfig:
    """The run's training settings, in steps. It reads the data if the budget is in epochs."""
    train = run.study.train.at_length(run.study.data.positions)
    if train.epochs:
        data = dataset.load(run.study.data)
        train = train.in_steps(
            len(transfer_set(data, train.augment) if train.teacher else data.train)
        )
    if not run.reference:
        return train
    own, reference = (
        counts.step_flops(architecture(r, "cpu"), train.batch) for r in (run, run.reference)
    )
    return train.stretched(reference / own)


def programs_for(
    run: Run, layout: MeshLayout | None = None, train: TrainConfig | None = None, **changes: object
) -> Programs:
    """The run's programs, with `changes` to the architecture. All hosts call it together."""
    layout = layout or mesh.layout_for(run)
    config = architecture(run, layout.device.platform, layout.splits_layers)
    if is_own(config.attention) and (fault := trial.fault_of(config)):
        raise UserError(f"{config.attention} {fault}")
    execution = replace(execution_on(layout.device, run, config, all_hosts=True), layout=layout)
    objective = objective_of(run.study)
    return Programs(
        config.model_copy(update=changes), execution, objective, train or run.study.train
    )
