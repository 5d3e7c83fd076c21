"""A run, resolved once. The loop, the profiler and the exports take this, and know no study."""

from dataclasses import dataclass, replace

from wideattn.config.data import DataConfig
from wideattn.config.order import stable_steps
from wideattn.config.shapes import Shape
from wideattn.config.sweep import Run
from wideattn.config.train import TrainConfig
from wideattn.data import dataset
from wideattn.data.source import Signature
from wideattn.data.tasks import task_of
from wideattn.model import attention, blocks, counts
from wideattn.model.architecture import Architecture
from wideattn.model.execution import Execution
from wideattn.model.settings.definition import ModelDefinition
from wideattn.model.settings.section import is_own
from wideattn.objectives import Objective, objective_of
from wideattn.parallel import kernel_choice, mesh
from wideattn.parallel.sizes import Machine, Sizes, microbatches, sizes_for
from wideattn.system import plugins
from wideattn.system.errors import UserError
from wideattn.training import sparse_rows

_MOST_UNROLLED = 32  # layers; the time to compile grows with their number
# About a tenth of a second on an accelerator, so that a stop is still answered at once.
_FLOPS_A_CALL, _MOST_STEPS_A_CALL = 1e13, 32


@dataclass(frozen=True)
class RunSpec:
    """One run on one kind of machine. Nothing in it depends on a sweep.

    Nothing says "auto" either, but a learning rate until the search has found it.
    """

    name: str
    seed: int
    data: DataConfig
    architecture: Architecture
    checkpoint: str | None
    """Where the pretrained weights that it starts from are."""
    source: Architecture | None
    """That of the pretrained language model that it is made from."""
    objective: Objective
    train: TrainConfig
    """Its budget is `steps`."""
    metric: str
    stable_steps: int | None
    """The step at which it keeps a checkpoint, for longer runs to branch off."""
    execution: Execution
    tries_kernel: bool
    """The kernel was not asked for by name, so it gives way if it fails on the device."""
    why_not_fused: str
    sizes: Sizes
    microbatches: int
    memory_gb: float | None

    @property
    def shape(self) -> Shape:
        return Shape(self.architecture.layers, self.architecture.heads)

    @property
    def step_flops(self) -> int:
        flops = counts.step_flops(self.architecture, self.train.batch)
        if self.teacher:  # whose head takes as many as the gradient of ours would have
            head = 2 * self.teacher.length * self.teacher.width * self.teacher.classes
            flops += self.train.batch * (counts.forward_flops(self.teacher, fast=False) - head)
        return flops

    @property
    def is_reshaped(self) -> bool:
        return bool(self.source and self.shape != (self.source.layers, self.source.heads))

    @property
    def teacher(self) -> Architecture | None:
        """The source, if a step computes its predictions too."""
        return self.source if self.train.heals else None

    def of(self, run: Run) -> "RunSpec":
        """That of another run of the same model, whose seed and rate may be others."""
        train = self.train.model_copy(update={"learning_rate": run.study.train.learning_rate})
        return replace(self, name=run.name, seed=run.seed, train=train)


def resolve(
    run: Run,
    machine: Machine | None = None,
    signature: Signature | None = None,
    is_trained: bool = False,
) -> RunSpec:
    """The run on a machine, by default this one, or a refusal. It compiles and allocates nothing.

    It reads the data for a budget in epochs, and if only that can give the `signature`.
    """
    study, model = run.study, run.study.model
    machine = machine or Machine.of(mesh.devices_of(study.mesh.platform))
    sizes, objective = sizes_for(run, machine.devices, machine.spans_hosts), objective_of(study)
    config = _architecture(run, objective, signature, machine.platform)
    if not is_trained:  # a finished run opens as it is
        _check_attention_is_built(config)
    if sizes.pipeline > 1:  # every stage runs the same program
        config = config.model_copy(update={"fast_readout": False})
    train = _in_steps(run, objective)
    decided = {
        "sparse_rows": sparse_rows.are_used(train, config),
        "steps_per_call": train.steps_per_call or _steps_per_call(config, train, sizes, machine),
    }
    return RunSpec(
        run.name,
        run.seed,
        study.data,
        config,
        model.checkpoint,
        _source(run, config, machine),
        objective,
        train.model_copy(update=decided),
        study.compare.metric,
        stable_steps(run),
        _execution(run, config, machine),
        model.kernel == "auto",
        kernel_choice.why_not_fused(config, model.kernel, machine.platform, machine.capability),
        sizes,
        microbatches(run, sizes),
        study.mesh.memory_gb,
    )


def _architecture(
    run: Run, objective: Objective, signature: Signature | None = None, platform: str = "cpu"
) -> Architecture:
    model, data = run.study.model, run.study.data
    settings = model.model_dump(include=set(ModelDefinition.model_fields))
    if model.dtype == "auto":
        settings["dtype"] = usual_dtype(platform)
    signature = signature or dataset.signature(data)
    settings["head"] = objective.head(signature.inputs)
    if model.pretrained and not model.causal:
        settings |= {"embedding": "bert", "head": "linear"}
    if model.patch and (side := task_of(data.task).image_side):
        settings |= {"embedding": "patches", "image_side": side(data)}
    settings["denoising"] = run.study.train.denoise > 0
    config = Architecture(
        **settings, **run.shape._asdict(), **signature._asdict(), length=data.positions
    )
    load_own_parts(config)
    return config


def _source(run: Run, config: Architecture, machine: Machine) -> Architecture | None:
    if not (sizes := run.study.model.pretrained_sizes):
        return None
    layers, heads, mlp_dim = sizes
    own = run.changed(model={"mlp_dim": mlp_dim}).study
    on_its_mesh = Run({}, own.model_copy(update={"shapes": [f"{layers}x{heads}"]}))
    sizes_for(on_its_mesh, machine.devices, machine.spans_hosts)
    return config.model_copy(update={"layers": layers, "heads": heads, "mlp_dim": mlp_dim})


def usual_dtype(platform: str) -> str:
    return "float32" if platform == "cpu" else "bfloat16"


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
    if asked is not attention.Softmax and not issubclass(built, asked):
        raise UserError(
            f'model.attention = "{config.attention}" cannot be had with {config.block}, which '
            f"builds an attention of its own, {built.__name__}. It needs softmax attention."
        )


def _in_steps(run: Run, objective: Objective) -> TrainConfig:
    train = run.study.train.at_length(run.study.data.positions)
    if train.epochs:
        train = train.in_steps(objective.training_size(dataset.load(run.study.data), train))
    if not run.reference:
        return train
    own, reference = (
        counts.step_flops(_architecture(one, objective), train.batch)
        for one in (run, run.reference)
    )
    return train.stretched(reference / own)


def _steps_per_call(
    config: Architecture, train: TrainConfig, sizes: Sizes, machine: Machine
) -> int:
    if machine.platform == "cpu":
        return 1
    steps = int(_FLOPS_A_CALL * sizes.devices // counts.step_flops(config, train.batch))
    return min(max(steps, 1), _MOST_STEPS_A_CALL)


def _execution(run: Run, config: Architecture, machine: Machine) -> Execution:
    model, platform = run.study.model, machine.platform
    kernel = kernel_choice.chosen(config, model.kernel, platform, machine.capability)
    if model.unroll == "auto":  # under remat a loop keeps little, so there is little to save
        unroll = platform == "gpu" and len(config.order) <= _MOST_UNROLLED and not model.remat
    else:
        unroll = model.unroll
    # Other attention types, and a user's block, may hold weights for each position.
    takes_any_length = attention.traits_of(config).is_softmax and not is_own(config.block)
    multiple = 8 if platform == "gpu" and takes_any_length else 1
    return Execution(platform, kernel, model.remat, unroll=unroll, length_multiple=multiple)


def assumed_architecture(run: Run) -> Architecture:
    """The run's, with a full vocabulary. It reads no data."""
    signature = task_of(run.study.data.task).assumed_signature(run.study.data)
    return _architecture(run, objective_of(run.study), signature)
