"""The table from the model's logical axes to the mesh's, and the layout that follows from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from wideattn.model.context import Axes, Carry, Layout
from wideattn.parallel import pipeline
from wideattn.parallel.sizes import Sizes

# Of activations only "batch" and "heads" are named, so "width" splits parameters alone.
RULES: dict[str | None, Any] = {
    "batch": ("data", "fsdp"),
    "width": "fsdp",
    "heads": "tensor",
    "mlp": "tensor",
    "layers": "pipeline",
}


def spec(axes: Axes) -> PartitionSpec:
    return PartitionSpec(*(RULES.get(axis) for axis in axes))


@dataclass(frozen=True)
class MeshLayout(Layout):
    mesh: Mesh
    microbatches: int = 1

    def sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self.mesh, spec(axes))

    @property
    def device(self) -> Any:
        return self.mesh.devices.flat[0]

    @property
    def sizes(self) -> Sizes:
        return Sizes(**self.mesh.shape)

    @property
    def splits_layers(self) -> bool:
        return self.mesh.shape["pipeline"] > 1

    def constrain(self, x: Array, *axes: str | None) -> Array:
        return jax.lax.with_sharding_constraint(x, self.sharding(*axes))

    def on_shards(
        self, function: Callable[..., Array], inputs: Sequence[Axes], output: Axes
    ) -> Callable[..., Array]:
        specs = tuple(map(spec, inputs))
        return jax.shard_map(function, mesh=self.mesh, in_specs=specs, out_specs=spec(output))

    def through_layers(
        self, apply: Callable[[Any, Carry], Carry], layers: Any, carry: Carry
    ) -> Carry:
        in_turn = partial(super().through_layers, apply)
        if not self.splits_layers:
            return in_turn(layers, carry)
        stages = self.mesh.shape["pipeline"]
        return pipeline.gpipe(in_turn, layers, carry, self, stages, self.microbatches)

    def own_rows(self, batch: int) -> Int[np.ndarray, " rows"]:
        """The rows of a batch that this host's devices hold."""
        parts = self.sharding("batch").addressable_devices_indices_map((batch,)).values()
        return np.unique([np.arange(batch)[part] for part in parts])

    def put(self, own: Any, batch: int) -> Any:
        """The whole batch on the devices, from this host's `own_rows` of it."""

        def spread(x: np.ndarray) -> Array:
            shape = (batch, *x.shape[1:])
            return jax.make_array_from_process_local_data(self.sharding("batch"), x, shape)

        return jax.tree.map(spread, own)
