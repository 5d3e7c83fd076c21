"""The mesh of a run. One device is a mesh of one."""

import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh

from wideattn.config.sweep import Run
from wideattn.parallel.layout import MeshLayout
from wideattn.parallel.sizes import Sizes, microbatches, sizes_for
from wideattn.system.errors import UserError


def devices_of(platform: str) -> list[Any]:
    try:
        return jax.devices(None if platform == "auto" else platform)
    except (RuntimeError, AssertionError) as error:  # the second, if JAX_PLATFORMS finds nothing
        raise UserError(
            f'JAX finds no device for the platform "{platform}" with JAX_PLATFORMS = '
            f'"{os.getenv("JAX_PLATFORMS", "")}". A GPU needs the extra "cuda", and a TPU '
            f'the extra "tpu". JAX says: {" ".join(str(error).split())}'
        ) from error


def layout_for(run: Run, devices: Sequence[Any] | None = None) -> MeshLayout:
    devices = devices or devices_of(run.study.mesh.platform)
    sizes = sizes_for(run, len(devices))
    if jax.process_count() > 1:
        check_takes_all(sizes, len(devices))
    return MeshLayout(_mesh(sizes, devices), microbatches(run, sizes))


def check_takes_all(sizes: Sizes, devices: int) -> None:
    if math.prod(sizes) < devices:
        raise UserError(
            f"A mesh over several hosts takes all {devices} devices, and not {sizes}. "
            "Set mesh.data = -1, or give each host its own runs with --shard."
        )


def one_device(devices: Sequence[Any]) -> MeshLayout:
    """The first that is this host's own."""
    # Each platform numbers the hosts its own way: a pod's TPUs by position, its CPUs by worker.
    host = jax.process_index(devices[0].platform)
    own = [device for device in devices if device.process_index == host]
    return on_device(own[0])


def data_parallel(layout: MeshLayout) -> MeshLayout:
    """The same devices, each with a whole model, which any shape can be laid out on."""
    return MeshLayout(_mesh(Sizes(data=layout.mesh.size), list(layout.mesh.devices.flat)))


def on_device(device: Any) -> MeshLayout:
    return MeshLayout(_mesh(Sizes(), [device]))


def _mesh(sizes: Sizes, devices: Sequence[Any]) -> Mesh:
    count = math.prod(sizes)
    if count == len(devices):
        grid = mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
    else:  # mesh_utils arranges only TPU chips that form a box, which a part of them need not
        grid = np.array(devices[:count]).reshape(sizes)
    return Mesh(grid, Sizes._fields, axis_types=(AxisType.Auto,) * len(sizes))
