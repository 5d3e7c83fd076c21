"""The mesh of a run. One device is a mesh of one."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import AxisType

from wideattn.config.schema import Study
from wideattn.errors import UserError
from wideattn.parallel.layout import MeshLayout


def layout_for(study: Study) -> MeshLayout:
    devices = jax.devices()
    size = len(devices) if study.mesh.data == -1 else study.mesh.data
    if size > len(devices):
        raise UserError(f"mesh.data = {size}, but JAX finds {len(devices)} device(s).")
    part = study.train.batch // study.train.accumulate
    if part % size:
        raise UserError(
            f"train.batch / train.accumulate = {part} does not split over {size} devices. "
            f"Make it a multiple of {size}, or lower mesh.data."
        )
    return _layout(devices[:size])


def one_device() -> MeshLayout:
    return _layout(jax.local_devices()[:1])


def _layout(devices: Sequence[Any]) -> MeshLayout:
    return MeshLayout(jax.make_mesh((len(devices),), ("data",), (AxisType.Auto,), devices=devices))
