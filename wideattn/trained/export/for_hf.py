"""The export for Hugging Face's transformers: a Llama model and its tokeniser.

The files are those that transformers' `from_pretrained` reads, for the model and for its tokeniser,
with the weights as safetensors.
"""

from typing import Any

import numpy as np
import safetensors.numpy
from etils import epath
from tokenizers import Tokenizer, decoders, models

from wideattn.config.keys import show
from wideattn.data.tasks import lm
from wideattn.data.tokens.subwords import Subwords
from wideattn.model.transformer import Transformer
from wideattn.model.weights import Blueprint, weights_of
from wideattn.pretrained import hub
from wideattn.store import storage
from wideattn.store.owned import write_export
from wideattn.system.console import say
from wideattn.system.errors import UserError
from wideattn.trained.run import TrainedRun

Tensors = dict[str, np.ndarray]

_OF_LLAMA = {
    "block": "llama",
    "attention": "softmax",
    "positions": "rotary",
    "ngrams": (),
    "convolution": 0,
}


def export(
    run: TrainedRun, out: epath.Path, calibrated: bool = False, abstain_below: float = 0
) -> list[str]:
    """Writes the export, and returns the names of its files."""
    if calibrated or abstain_below:
        raise UserError("--calibrated and --abstain-below are for a classifier's --format onnx.")
    _check_can_export(run)
    exact = Blueprint(run.architecture.model_copy(update={"dtype": "float32"})).model(run.weights)
    config, tensors = _widened(_config(run), _tensors(exact))
    files = {hub.WEIGHTS: safetensors.numpy.save(tensors, {"format": "pt"})}
    return write_export(out, files | _tokeniser_files(run), config)


def _check_can_export(run: TrainedRun) -> None:
    config, instead = run.architecture, "--format jax takes every model."
    if not (isinstance(run.tokeniser, Subwords) or run.task is lm.TASK):
        raise UserError(
            f"--format hf is for language models of the tasks corpus and lm, and {run.name} has "
            f'data.task = "{run.study.data.task}". {instead}'
        )
    faults = [
        f"model.{name} = {show(getattr(config, name))}, where it needs {show(needed)}"
        for name, needed in _OF_LLAMA.items()
        if getattr(config, name) != needed
    ]
    if config.head_dim % 2:
        faults.append(f"model.head_dim = {config.head_dim}, where it needs an even number")
    if faults:
        raise UserError(f"Llama's format cannot hold {'; nor '.join(faults)}. {instead}")


def _config(run: TrainedRun) -> dict[str, Any]:
    config = run.architecture
    end = run.tokeniser.end if isinstance(run.tokeniser, Subwords) else None
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": config.classes,
        "hidden_size": config.width,
        "intermediate_size": config.mlp_dim,
        "num_hidden_layers": len(config.order),  # a loop is written out
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.key_heads,
        "head_dim": config.head_dim,
        "hidden_act": "silu",
        "max_position_embeddings": config.length,
        "rms_norm_eps": config.norm_eps,
        "rope_theta": 10_000.0,
        "tie_word_embeddings": config.tie_embeddings,
        "bos_token_id": end,
        "eos_token_id": end,
        "torch_dtype": "float32",
    }


def _tensors(model: Transformer) -> Tensors:
    """The weights as Llama names them. It has no multipliers, so those are folded in."""
    config, backbone = model.architecture, model.backbone
    w = {name: np.asarray(x) for name, x in weights_of(model).items()}
    table, last = np.asarray(backbone.embedding.table()[1:]), np.asarray(model.unembedding().kernel)
    tensors = {"model.embed_tokens": table, "model.norm": w["final_norm.scale"]}
    if config.tie_embeddings:  # the two differ by a factor, which the last norm takes
        tensors["model.norm"] = w["final_norm.scale"] * (abs(last).max() / abs(table).max())
    else:
        tensors["lm_head"] = last.T
    score_scale, branch_scale = backbone.block(0).attention.query_scale(), config.branch_scale
    for place, layer in enumerate(config.order):
        own = {name.removeprefix("blocks."): x[layer] for name, x in w.items() if "blocks." in name}
        query, key, value, output = (
            own[f"attention.{name}"].reshape(-1, config.width)
            for name in ("query", "key", "value", "output")
        )
        named = {
            "input_layernorm": own["attention_norm.scale"],
            "self_attn.q_proj": score_scale * query,
            "self_attn.k_proj": key,
            "self_attn.v_proj": value,
            "self_attn.o_proj": branch_scale * output.T,
            "post_attention_layernorm": own["mlp_norm.scale"],
            "mlp.gate_proj": own["mlp_gate.kernel"].T,
            "mlp.up_proj": own["mlp_in.kernel"].T,
            "mlp.down_proj": branch_scale * own["mlp_out.kernel"].T,
        }
        tensors |= {f"model.layers.{place}.{name}": x for name, x in named.items()}
    return {f"{name}.weight": np.ascontiguousarray(x, np.float32) for name, x in tensors.items()}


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


def _tokeniser_files(run: TrainedRun) -> dict[str, bytes]:
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": run.architecture.length,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        "split_special_tokens": True,  # as in training, a special token's name in a text is text
        "padding_side": "left",  # so that a batch of prompts can be continued
    }
    if isinstance(run.tokeniser, Subwords):
        definition, end = run.tokeniser.for_export(), run.tokeniser.end
        settings |= dict.fromkeys(("bos_token", "eos_token", "pad_token"), run.tokeniser.names[end])
        generating = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), end)
    else:  # a byte's id is its value
        names = {f"<0x{byte:02X}>": byte for byte in range(256)}
        of_bytes = Tokenizer(models.BPE(names, [], byte_fallback=True))
        of_bytes.decoder = decoders.ByteFallback()
        definition, generating = of_bytes.to_str(), {"pad_token_id": 0}
        settings["pad_token"] = "<0x00>"
    barred = {"suppress_tokens": run.tokeniser.fillers} if run.tokeniser.fillers else {}
    return {
        hub.TOKENISER: definition.encode(),
        hub.TOKENISER_CONFIG: storage.as_json(settings).encode(),
        "generation_config.json": storage.as_json(generating | barred).encode(),
    }
