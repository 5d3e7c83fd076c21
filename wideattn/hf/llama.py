"""A language model of ours as a Llama's config.json and weights, or else a Qwen2's or a Qwen3's."""

from typing import Any

import numpy as np

from wideattn.hf.names import FAMILIES, ROTARY
from wideattn.model.architecture import Architecture
from wideattn.model.settings.definition import Rotary
from wideattn.model.transformer import Transformer
from wideattn.model.weights import weights_of
from wideattn.system.console import say

Tensors = dict[str, np.ndarray]
_LLAMA = FAMILIES["llama"]


def checkpoint_of(
    model: Transformer, start: int, end: int | None
) -> tuple[dict[str, Any], Tensors]:
    """`start` is the id that stands before a document, and `end` the one that ends it."""
    config = _config(model.architecture) | {"bos_token_id": start, "eos_token_id": end}
    found = config, tensors_of(model)
    return _widened(*found) if config["model_type"] == "llama" else found


def _config(config: Architecture) -> dict[str, Any]:
    sizes = len(config.order), config.heads, config.width, config.mlp_dim  # a loop is written out
    family = "Qwen3" if config.qk_norm else "Qwen2" if config.qkv_bias else "Llama"
    return {
        "architectures": [f"{family}ForCausalLM"],
        "model_type": family.lower(),
        "vocab_size": config.classes,
        **dict(zip(_LLAMA.sizes, sizes, strict=True)),
        "num_key_value_heads": config.key_heads,
        "head_dim": config.head_dim,
        "hidden_act": "silu",
        "max_position_embeddings": config.length,
        "rms_norm_eps": config.norm_eps,
        **_rotary(config.rotary),
        "tie_word_embeddings": config.tie_embeddings,
        "torch_dtype": "float32",
    }


def _rotary(rotary: Rotary) -> dict[str, Any]:
    """In the spellings of transformers 4 and of 5."""
    scaling: dict[str, Any] = {"rope_type": "default"}
    if rotary.factor != 1:
        scaling = {theirs: getattr(rotary, ours) for ours, theirs in ROTARY[rotary.scaling].items()}
        scaling["rope_type"] = rotary.scaling
    return {
        "rope_theta": rotary.base,
        "rope_scaling": scaling if rotary.factor != 1 else None,
        "rope_parameters": scaling | {"rope_theta": rotary.base},
    }


def tensors_of(model: Transformer) -> Tensors:
    """The weights as Llama names them. It has no multipliers, so those are folded in."""
    config, backbone = model.architecture, model.backbone
    w = {name: np.asarray(x) for name, x in weights_of(model).items()}
    table, last = np.asarray(backbone.embedding.table()[1:]), np.asarray(model.unembedding().kernel)
    tensors = {_LLAMA.prefix + _LLAMA.tokens: table, "model.norm": w["final_norm.scale"]}
    if config.tie_embeddings:  # the two differ by a factor, which the last norm takes
        tensors["model.norm"] = w["final_norm.scale"] * (abs(last).max() / abs(table).max())
    else:
        tensors["lm_head"] = last.T
    score_scale, branch_scale = backbone.block(0).attention.query_scale(), config.branch_scale
    biases: Tensors = {}
    for place, layer in enumerate(config.order):
        own = {name.removeprefix("blocks."): x[layer] for name, x in w.items() if "blocks." in name}
        query, key, value, output = (
            own[f"attention.{name}"].reshape(-1, config.width)
            for name in ("query", "key", "value", "output")
        )
        named = {name: own[f"{name}.scale"] for name in ("attention_norm", "mlp_norm")}
        named |= {name: own[f"{name}.kernel"].T for name in ("mlp_gate", "mlp_in")}
        for name in ("query_norm", "key_norm") if config.qk_norm else ():
            named[name] = own[f"attention.{name}.scale"]
        named |= {"query": score_scale * query, "key": key, "value": value}
        named |= {
            "output": branch_scale * output.T,
            "mlp_out": branch_scale * own["mlp_out.kernel"].T,
        }
        tensors |= {_LLAMA.prefix + _LLAMA.of_layer(place, part): x for part, x in named.items()}
        for part in ("query", "key", "value") if config.qkv_bias else ():
            bias = own[f"attention.{part}_bias"].ravel() * (score_scale if part == "query" else 1)
            biases[f"{_LLAMA.prefix}{_LLAMA.of_layer(place, part)}.bias"] = bias
    whole = {f"{name}.weight": x for name, x in tensors.items()} | biases
    return {name: np.ascontiguousarray(x, np.float32) for name, x in whole.items()}


def _widened(config: dict[str, Any], tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """The same function, with channels of zeros: transformers wants the heads to divide the width.

    The zeros lower a norm's mean square, which its scale and its epsilon make up for.
    """
    width = config["hidden_size"]
    if not (extra := -width % config["num_attention_heads"]):
        return config, tensors
    say(f"The width grows from {width} to {width + extra}, so that the heads divide it")
    share = width / (width + extra)

    def widened(name: str, x: np.ndarray) -> np.ndarray:
        if x.ndim == 1:
            return np.pad(x * share**0.5, (0, extra))
        writes = "o_proj" in name or "down_proj" in name
        return np.pad(x, [(0, extra), (0, 0)] if writes else [(0, 0), (0, extra)])

    changes = {"hidden_size": width + extra, "rms_norm_eps": config["rms_norm_eps"] * share}
    return config | changes, {name: widened(name, x) for name, x in tensors.items()}
