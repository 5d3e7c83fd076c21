"""How many devices each axis of a run's mesh gets, and whether its shape divides over them."""

import itertools
import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from wideattn.config.sweep import Run
from wideattn.system.errors import UserError


class Machine(NamedTuple):
    """The devices that a run is resolved for, which need not be here."""

    platform: str = "cpu"
    devices: int = 1
    spans_hosts: bool = False
    kind: str = ""
    capability: float | None = None
    """A GPU's, if one is at hand. Another maker's has a name, such as gfx942, and counts as 0."""
    gpus: tuple[str, ...] = ()
    """Their names in CUDA_VISIBLE_DEVICES."""

    @classmethod
    def of(cls, devices: Sequence[Any]) -> "Machine":
        first, hosts = devices[0], {device.process_index for device in devices}
        found = cls(first.platform, len(devices), len(hosts) > 1, first.device_kind)
        if first.platform != "gpu":
            return found
        number = re.fullmatch(r"\d+\.\d+", str(getattr(first, "compute_capability", "")))
        own = [device.local_hardware_id for device in devices if not found.spans_hosts]
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = (visible.split(",")[index].strip() if visible else str(index) for index in own)
        return found._replace(capability=float(number[0] if number else 0), gpus=tuple(names))


class Sizes(NamedTuple):
    """A mesh's sizes, from the axis that communicates least to the one that does most."""

    pipeline: int = 1
    data: int = 1
    fsdp: int = 1
    tensor: int = 1

    @property
    def devices(self) -> int:
        return math.prod(self)

    def __str__(self) -> str:
        used = [f"{axis} {size}" for axis, size in self._asdict().items() if size > 1]
        return " × ".join(used) or "one device"


def sizes_for(run: Run, devices: int, spans_hosts: bool = False) -> Sizes:
    asked = run.study.mesh.model_dump(include=set(Sizes._fields))
    others_open = [axis for axis, size in asked.items() if size == -1 and axis != "data"]
    if len(others_open) > 1:
        raise UserError(f"Only one of mesh.{' and mesh.'.join(others_open)} can be -1.")
    fixed = math.prod(size for size in asked.values() if size > 0)
    rest = (others_open or ["data"])[0]
    if fixed > devices or (asked[rest] == -1 and devices % fixed):
        given = " and ".join(f"mesh.{axis} = {size}" for axis, size in asked.items() if size > 1)
        raise UserError(
            f"{given} cannot be laid out on {devices} device(s). {_advice(run, devices)}"
        )
    filled = {rest: devices // fixed} if asked[rest] == -1 else {}
    sizes = Sizes(**{axis: abs(size) for axis, size in asked.items()} | filled)
    if obstacle := _obstacle(run, sizes):
        raise UserError(
            f"{run.shape} does not divide the mesh ({sizes}): {obstacle}. {_advice(run, devices)}"
        )
    if spans_hosts and sizes.devices < devices:
        raise UserError(
            f"A mesh over several hosts takes all {devices} devices, and not {sizes}. "
            "Set mesh.data = -1, or give each host its own runs with --shard."
        )
    return sizes


def microbatches(run: Run, sizes: Sizes) -> int:
    """A pipeline's parts of a batch: by default up to four a stage, so that it is seldom idle."""
    if sizes.pipeline == 1:
        return 1
    rows = run.study.train.batch // run.study.train.accumulate // (sizes.data * sizes.fsdp)
    most = max(count for count in range(1, 4 * sizes.pipeline + 1) if rows % count == 0)
    return run.study.mesh.microbatches or most


def _obstacle(run: Run, sizes: Sizes) -> str | None:
    model, train = run.study.model, run.study.train
    if sizes.pipeline > 1 and model.loop.repeats != 1:
        return "the repeats of a looped model share their layers, so these cannot be in stages"
    parts = sizes.data * sizes.fsdp * microbatches(run, sizes)
    batch = "train.batch / train.accumulate" if train.accumulate > 1 else "train.batch"
    over = "data × fsdp × microbatches" if sizes.pipeline > 1 else "data × fsdp"
    key_heads = run.shape.heads // model.queries_per_key
    for name, total, axis, size in (
        ("the number of layers", run.shape.layers, "mesh.pipeline", sizes.pipeline),
        ("the number of heads", run.shape.heads, "mesh.tensor", sizes.tensor),
        ("heads / model.queries_per_key", key_heads, "mesh.tensor", sizes.tensor),
        ("model.mlp_dim", model.mlp_dim, "mesh.tensor", sizes.tensor),
        ("model.width", model.width, "mesh.fsdp", sizes.fsdp),
        (batch, train.batch // train.accumulate, over, parts),
    ):
        if total % size:
            return f"{name}, {total}, is not a multiple of {axis} = {size}"
    return None


def _advice(run: Run, devices: int) -> str:
    """The simplest meshes that work, on as many of the devices as any does."""
    for count in range(devices, 0, -1):
        divisors = [size for size in range(1, count + 1) if count % size == 0]
        meshes = (
            Sizes(stages, count // (stages * fsdp * tensor), fsdp, tensor)
            for stages, tensor, fsdp in itertools.product(divisors, repeat=3)
            if count % (stages * fsdp * tensor) == 0
        )
        if working := [sizes for sizes in meshes if not _obstacle(run, sizes)]:
            break
    working.sort(key=lambda sizes: (sizes.fsdp > 1 and sizes.data > 1, -sizes.count(1)))
    return (
        f"Meshes that work for {run.shape}: {'; '.join(map(str, working[:5]))}. "
        f"A shape can have its own, in [mesh.shapes.{run.shape}]."
    )
