"""From a run's settings to its model and its compiled programs."""

import re
from typing import Any

import jax
from flax import nnx

from wideattn.config.schema import Study, TrainConfig
from wideattn.config.sweep import Run, single_run
from wideattn.data import dataset
from wideattn.data.source import Signature
from wideattn.errors import UserError
from wideattn.model.architecture import Architecture
from wideattn.model.attention import kernels, type_of
from wideattn.model.transformer import Transformer
from wideattn.parallel import mesh
from wideattn.parallel.layout import MeshLayout
from wideattn.shapes import Shape
from wideattn.study import kernel_check
from wideattn.training.programs import Programs


def build_model(study: Study, shape: str, seed: int = 0) -> Transformer:
    """The untrained model that a run of this shape and seed starts from. Dropout is off."""
    run = single_run(study, Shape.parse(shape), seed, {})
    device = jax.local_devices()[0]
    a = architecture(run, device.platform, capability=capability_of(device))
    return Transformer(a, nnx.Rngs(jax.random.key(seed)))


def architecture(
    run: Run,
    platform: str,
    pipelined: bool = False,
    capability: float | None = None,
    signature: Signature | None = None,
) -> Architecture:
    """For this host's own devices, on which a kernel that "auto" chose is tried first."""
    a = planned_architecture(run, platform, pipelined, capability, signature)
    return kernel_check.checked(a, all_hosts=False) if run.study.model.kernel == "auto" else a


def planned_architecture(
    run: Run,
    platform: str,
    pipelined: bool = False,
    capability: float | None = None,
    signature: Signature | None = None,
) -> Architecture:
    """Touches no device, so the platform need not be here."""
    settings: dict[str, Any] = run.study.model.model_dump() | {"length": run.study.data.length}
    settings["fast_readout"] &= not pipelined  # every stage runs the same program
    if settings["dtype"] == "auto":
        settings["dtype"] = "float32" if platform == "cpu" else "bfloat16"
    kind = type_of(settings["attention"])
    if settings["causal"] and not kind.can_be_causal:
        raise UserError(f"{settings['attention']} cannot be causal: it does not set can_be_causal.")
    signature = signature or dataset.signature(run.study.data)
    a = Architecture(**settings, **run.shape._asdict(), **signature._asdict(), platform=platform)
    return a.model_copy(update={"kernel": kernels.chosen(a, capability)})


def capability_of(device: Any) -> float | None:
    """Another maker's GPU has a name here, such as gfx942."""
    if device.platform != "gpu":
        return None
    number = re.fullmatch(r"\d+\.\d+", str(getattr(device, "compute_capability", "")))
    return float(number[0]) if number else 0.0


def budget(run: Run) -> TrainConfig:
    """Reads the data if the budget is in epochs."""
    train = run.study.train
    return train.in_steps(len(dataset.load(run.study.data).train)) if train.epochs else train


def programs_for(
    run: Run, layout: MeshLayout | None = None, train: TrainConfig | None = None, **changes: object
) -> Programs:
    """None is compiled yet. `changes` are to the model's settings. All hosts call it together."""
    layout = layout or mesh.layout_for(run)
    a = planned_architecture(
        run, layout.device.platform, layout.splits_layers, capability_of(layout.device)
    )
    if run.study.model.kernel == "auto":
        a = kernel_check.checked(a, all_hosts=True)
    return Programs(a.model_copy(update=changes), train or run.study.train, layout)
