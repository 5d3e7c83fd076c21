"""The export for llama.cpp: `model.gguf`, with the weights, the tokeniser and any chat template.

Matrices are in float16, and llama.cpp's `llama-quantize` makes them smaller. A Qwen2 is written as
a Llama with biases, whose heads need not be as wide as the stream. `config.json` only records what
was written.
"""

import json
import tempfile
from pathlib import Path

import gguf
import numpy as np
from etils import epath

from wideattn.data.tokens.subwords import Subwords
from wideattn.hf import gguf_tokeniser, hub, kept, llama
from wideattn.model import rotary
from wideattn.model.architecture import Architecture
from wideattn.store.owned import write_export
from wideattn.system.errors import UserError
from wideattn.trained.export import for_hf
from wideattn.trained.run import TrainedRun

FILE = "model.gguf"
_MOST_LAYERS = 512
_THEIR_YARN = "yarn", 1, 32  # with its slow and fast turns


def export(run: TrainedRun, out: epath.Path) -> list[str]:
    """Writes the export, and returns the names of its files."""
    if not isinstance(run.tokeniser, Subwords):
        raise UserError(
            f"--format gguf is for language models of the task corpus, and {run.name} has "
            f'data.task = "{run.study.data.task}". --format jax takes every model.'
        )
    model = for_hf.as_a_llama(run)
    config = model.architecture
    family = gguf.MODEL_ARCH.QWEN3 if config.qk_norm else gguf.MODEL_ARCH.LLAMA
    if len(config.order) > _MOST_LAYERS:
        raise UserError(f"llama.cpp takes at most {_MOST_LAYERS} layers. --format hf takes more.")
    with tempfile.TemporaryDirectory() as scratch:
        writer = gguf.GGUFWriter(Path(scratch, FILE), gguf.MODEL_ARCH_NAMES[family])
        writer.add_name(f"{Path(run.study.model.pretrained or run.study.name).name} {run.name}")
        _add_sizes(writer, config)
        _add_rotary(writer, config)
        _add_tokeniser(writer, run.tokeniser, run.of_source, run.study.data.start)
        _add_tensors(writer, family, config, llama.tensors_of(model))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        content = Path(scratch, FILE).read_bytes()
    return write_export(out, {FILE: content}, {"format": "gguf", "run": run.name})


def _add_sizes(writer: gguf.GGUFWriter, config: Architecture) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config.classes)
    writer.add_context_length(config.length)
    writer.add_block_count(len(config.order))
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.mlp_dim)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.norm_eps)


def _add_rotary(writer: gguf.GGUFWriter, config: Architecture) -> None:
    own = config.rotary
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(own.base)
    if own.factor == 1:
        return
    if not config.qk_norm:  # a Llama takes a divisor for each frequency, which holds any scaling
        plain = rotary.frequencies(own.model_copy(update={"factor": 1}), config.head_dim)
        divisors = plain / rotary.frequencies(own, config.head_dim)
        writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))
        writer.add_rope_scaling_attn_factors(rotary.size(own))
    elif own.scaling == "linear" or (own.scaling, own.slow_turns, own.fast_turns) == _THEIR_YARN:
        writer.add_rope_scaling_type(gguf.RopeScalingType(own.scaling))
        writer.add_rope_scaling_factor(own.factor)
        writer.add_rope_scaling_orig_ctx_len(own.original_length)
    else:
        raise UserError("llama.cpp has no Qwen3 with this model.rotary. --format hf takes it.")


def _add_tokeniser(
    writer: gguf.GGUFWriter, tokeniser: Subwords, source: kept.Kept | None, start: tuple[int, ...]
) -> None:
    gguf_tokeniser.add(writer, tokeniser.definition, tokeniser.names, tokeniser.fillers)
    files = source.files if source else {}
    settings, generating = (
        json.loads(files.get(name, "{}")) for name in (hub.TOKENISER_CONFIG, kept.GENERATION)
    )
    if (named := hub.named_token(settings, "bos_token")) not in tokeniser.names:
        named = tokeniser.names[tokeniser.end]
    writer.add_bos_token_id(start[0] if start else tokeniser.names.index(named))
    writer.add_add_bos_token(bool(start))
    writer.add_eos_token_id(tokeniser.end)
    # A chat model may also stop at the end of its turn, and of a message to a tool.
    ends = np.atleast_1d(generating.get("eos_token_id") or []).tolist()
    others = [one for one in ends if one != tokeniser.end]
    for add, end in zip((writer.add_eot_token_id, writer.add_eom_token_id), others, strict=False):
        add(end)
    if template := files.get(kept.TEMPLATE) or settings.get("chat_template"):
        writer.add_chat_template(template)


def _add_tensors(
    writer: gguf.GGUFWriter, family: gguf.MODEL_ARCH, config: Architecture, tensors: llama.Tensors
) -> None:
    names = gguf.get_tensor_name_map(family, len(config.order))
    for name, x in tensors.items():
        if family == gguf.MODEL_ARCH.LLAMA and ("q_proj" in name or "k_proj" in name):
            # Its Llama turns neighbouring channels together, and not those half a head apart.
            x = x.reshape(-1, 2, config.head_dim // 2, *x.shape[1:]).swapaxes(1, 2).reshape(x.shape)
        theirs = names.get_name(name, (".weight", ".bias"))
        assert theirs
        is_small = x.ndim == 2 and abs(x).max() <= np.finfo(np.float16).max
        writer.add_tensor(theirs, x.astype(np.float16) if is_small else x)
