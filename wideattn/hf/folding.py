"""A pretrained encoder's weights in a shape of ours, with k layers side by side in each.

Every head is kept. The shape is exact and the function is not, so a fold needs fine-tuning.
"""

import numpy as np

from wideattn.hf.checkpoint import Arrays, Checkpoint, TableLayout
from wideattn.model.architecture import Architecture


def folded(found: Checkpoint, config: Architecture, table: TableLayout) -> Arrays:
    """The weights by our names. A shape with fewer heads in all leaves out the top layers."""
    embedding, layers = found.weights(table)
    k, mlps = config.heads // found.shape.heads, config.mlp_dim // found.mlp_dim
    blocks = [_block(layers[i * k : (i + 1) * k], mlps, config) for i in range(config.layers)]
    return {f"blocks.{name}": np.stack([one[name] for one in blocks]) for name in blocks[0]} | {
        "embedding.tokens": embedding["tokens"],
        "embedding.cls": embedding["cls"],
        "embedding.learned_positions": embedding["positions"][: config.longest],
        "embedding.segments": embedding["segments"],
        "embedding.norm.scale": embedding["norm.weight"],
        "embedding.norm.bias": embedding["norm.bias"],
    }


def _block(layers: list[Arrays], mlps: int, config: Architecture) -> Arrays:
    """One wide block. It sums the layers' attention, and averages their norms and first `mlps`."""

    def joined(name: str, of: list[Arrays] = layers, axis: int = 0) -> np.ndarray:
        return np.concatenate([layer[name] for layer in of], axis)

    def mean(name: str, of: list[Arrays] = layers) -> np.ndarray:
        return np.mean([layer[name] for layer in of], 0)

    by_head, with_mlp = (config.heads, config.head_dim, config.width), layers[:mlps]
    output = joined("output.weight", axis=1).T
    return {
        "attention.query": joined("query.weight").reshape(by_head),
        "attention.query_bias": joined("query.bias").reshape(by_head[:2]),
        "attention.key": joined("key.weight").reshape(by_head),
        "attention.value": joined("value.weight").reshape(by_head),
        "attention.output": output.reshape(by_head),
        "attention_bias": len(layers) * mean("output.bias") + joined("value.bias") @ output,
        "attention_norm.scale": mean("attention_norm.weight"),
        "attention_norm.bias": mean("attention_norm.bias"),
        "mlp_in.kernel": joined("mlp_in.weight", with_mlp).T,
        "mlp_in.bias": joined("mlp_in.bias", with_mlp),
        "mlp_out.kernel": joined("mlp_out.weight", with_mlp, axis=1).T / mlps,
        "mlp_out.bias": mean("mlp_out.bias", with_mlp),
        "mlp_norm.scale": mean("mlp_norm.weight"),
        "mlp_norm.bias": mean("mlp_norm.bias"),
    }
