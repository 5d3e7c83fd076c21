"""The table from the model's logical axes to the mesh's, and the layout that follows from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from wideattn.model.context import Axes, Layout

RULES: dict[str | None, Any] = {"batch": "data"}


def spec(axes: Axes) -> PartitionSpec:
    return PartitionSpec(*(RULES.get(axis) for axis in axes))


@dataclass(frozen=True)
class MeshLayout(Layout):
    mesh: Mesh

    def sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self.mesh, spec(axes))

    @property
    def device(self) -> Any:
        return self.mesh.devices.flat[0]

    def constrain(self, x: Array, *axes: str | None) -> Array:
        return jax.lax.with_sharding_constraint(x, self.sharding(*axes))

    def on_shards(
        self, function: Callable[..., Array], inputs: Sequence[Axes], output: Axes
    ) -> Callable[..., Array]:
        specs = tuple(map(spec, inputs))
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=specs, out_specs=spec(output), check_vma=False
        )

    def put(self, batch: Any) -> Any:
        """A batch in host memory, spread over the devices."""
        return jax.device_put(batch, self.sharding("batch"))
