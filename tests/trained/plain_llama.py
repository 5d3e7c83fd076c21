"""Llama in NumPy, from what transformers would read, so that an export is checked without it."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit, softmax

Tensors = dict[str, np.ndarray]


def logits(
    config: dict[str, Any], tensors: Tensors, ids: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n vocabulary"]:
    n, size, heads = len(ids), config["head_dim"], config["num_attention_heads"]
    angles = np.outer(np.arange(n), config["rope_theta"] ** -(np.arange(0, size, 2) / size))
    future = np.triu(np.full((n, n), -np.inf), 1)

    def norm(x: np.ndarray, name: str) -> np.ndarray:
        root = np.sqrt((x**2).mean(-1, keepdims=True) + config["rms_norm_eps"])
        return x / root * tensors[f"{name}.weight"]

    def linear(x: np.ndarray, name: str) -> np.ndarray:
        return x @ tensors[f"{name}.weight"].T

    def by_head(x: np.ndarray) -> Float[np.ndarray, "heads n size"]:
        own = x.reshape(n, -1, size).swapaxes(0, 1)
        return own.repeat(heads // len(own), axis=0)

    def rotated(x: np.ndarray) -> np.ndarray:
        turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    x = tensors["model.embed_tokens.weight"][ids].astype(float)
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        z = norm(x, f"{layer}.input_layernorm")
        q, k, v = (by_head(linear(z, f"{layer}.self_attn.{name}_proj")) for name in "qkv")
        mixed = softmax(rotated(q) @ rotated(k).mT / np.sqrt(size) + future, -1) @ v
        x = x + linear(mixed.swapaxes(0, 1).reshape(n, -1), f"{layer}.self_attn.o_proj")
        z = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (linear(z, f"{layer}.mlp.{name}_proj") for name in ("gate", "up"))
        x = x + linear(gate * expit(gate) * up, f"{layer}.mlp.down_proj")
    last = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
    return linear(norm(x, "model.norm"), last)
