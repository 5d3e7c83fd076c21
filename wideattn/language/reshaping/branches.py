"""A layer's attention and MLP in one form, in which they are set side by side and cut."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from wideattn.model.architecture import Architecture

Arrays = dict[str, Any]
"""One layer's weights, by their names in a block."""
_HEADS = ("query", "key", "value")
_HEAD_NORMS = ("attention.query_norm.scale", "attention.key_norm.scale")


class Branch(NamedTuple):
    """What adds to the stream. A unit is an MLP's neuron, or a key head with its queries."""

    gain: Float[Any, " width"]
    """Of the norm through which it reads the stream."""
    reads: dict[str, Float[Any, "units size width"]]
    biases: dict[str, Float[Any, "units size"]]
    writes: Float[Any, "units size width"]
    head_norms: dict[str, Float[Any, " head_dim"]]
    """Qwen3's gains, which all heads of a layer share."""

    @property
    def units(self) -> int:
        return len(self.writes)

    @property
    def is_attention(self) -> bool:
        return "query" in self.reads

    def only(self, units: Int[np.ndarray, " units"]) -> "Branch":
        parts = self.reads, self.biases, self.writes
        reads, biases, writes = jax.tree.map(lambda x: x[units], parts)
        return self._replace(reads=reads, biases=biases, writes=writes)


class Layer(NamedTuple):
    attention: Branch
    mlp: Branch

    @classmethod
    def of(cls, arrays: Arrays) -> "Layer":
        key_heads, _, width = arrays["attention.key"].shape
        attention = Branch(
            arrays["attention_norm.scale"],
            {name: arrays[f"attention.{name}"].reshape(key_heads, -1, width) for name in _HEADS},
            {
                name: arrays[f"attention.{name}_bias"].reshape(key_heads, -1)
                for name in _HEADS
                if f"attention.{name}_bias" in arrays
            },
            arrays["attention.output"].reshape(key_heads, -1, width),
            {name: arrays[name] for name in _HEAD_NORMS if name in arrays},
        )
        reads = {name: arrays[f"mlp_{name}.kernel"].T[:, None] for name in ("gate", "in")}
        mlp = Branch(arrays["mlp_norm.scale"], reads, {}, arrays["mlp_out.kernel"][:, None], {})
        return cls(attention, mlp)

    def arrays(self) -> Arrays:
        of_mlp = {f"mlp_{name}.kernel": x[:, 0].T for name, x in self.mlp.reads.items()}
        of_mlp |= {"mlp_out.kernel": self.mlp.writes[:, 0], "mlp_norm.scale": self.mlp.gain}
        own = attention_arrays(self.attention)
        return own | of_mlp | {"attention_norm.scale": self.attention.gain}


def attention_arrays(branch: Branch) -> Arrays:
    _, head_dim, width = branch.reads["key"].shape
    matrices = branch.reads | {"output": branch.writes}
    arrays = {f"attention.{name}": x.reshape(-1, head_dim, width) for name, x in matrices.items()}
    arrays |= {
        f"attention.{name}_bias": x.reshape(-1, head_dim) for name, x in branch.biases.items()
    }
    return arrays | branch.head_norms


def units_of(config: Architecture) -> tuple[int, int]:
    """Those of a layer's attention, and of its MLP."""
    return config.key_heads, config.mlp_dim


def side_by_side(branches: Sequence[Branch]) -> Branch:
    """All their units behind one norm, whose gain each undoes. Heads get the first's own norms."""
    gain = np.sqrt(np.mean([one.gain**2 for one in branches], 0))
    parts = []
    for one in branches:
        ratio = one.gain / np.where(gain == 0, 1, gain)
        parts.append(({name: ratio * x for name, x in one.reads.items()}, one.biases, one.writes))
    reads, biases, writes = jax.tree.map(lambda *each: np.concatenate(each), *parts)
    return Branch(gain, reads, biases, writes, branches[0].head_norms)
