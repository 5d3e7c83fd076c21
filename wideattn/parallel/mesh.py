"""The mesh of a run. One device is a mesh of one."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh

from wideattn.parallel.layout import MeshLayout
from wideattn.parallel.sizes import Sizes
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


def own_device(platform: str) -> Any:
    """The first that is this host's own."""
    devices = devices_of(platform)
    # Each platform numbers the hosts its own way: a pod's TPUs by position, its CPUs by worker.
    host = jax.process_index(devices[0].platform)
    return next(device for device in devices if device.process_index == host)


def layout_on(devices: Sequence[Any], sizes: Sizes, microbatches: int = 1) -> MeshLayout:
    if sizes.devices == len(devices):
        grid = mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
    else:  # mesh_utils arranges only TPU chips that form a box, which a part of them need not
        grid = np.array(devices[: sizes.devices]).reshape(sizes)
    return MeshLayout(Mesh(grid, Sizes._fields, (AxisType.Auto,) * len(sizes)), microbatches)
