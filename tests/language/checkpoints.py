"""Small random checkpoints as transformers saves them, and test sets as they are published."""

import json
import math

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer, processors

from tests import corpora
from wideattn.data.tokens import subwords

CONFIG = {
    **{"model_type": "llama", "vocab_size": 296, "hidden_size": 16, "intermediate_size": 24},
    **{"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8},
    **{"max_position_embeddings": 64, "rms_norm_eps": 1e-5, "rope_theta": 500.0},
    "tie_word_embeddings": False,
}
CHOICES = [
    {"query": "the film was", "choices": ["very good", "dull", "very dull café"], "gold": 2},
    {"query": "it ends\n", "choices": ["well", "not well"], "gold": 0},
    {"query": "", "choices": ["a plot", "a 映画"], "gold": 1},
]


def tokeniser(folder, adds_start=False):
    library = Tokenizer.from_str(subwords.trained(corpora.texts(), 290))
    if adds_start:
        start = [(subwords.END, 0)]
        library.post_processor = processors.TemplateProcessing(f"{subwords.END} $A", None, start)
    folder.mkdir(parents=True, exist_ok=True)
    library.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": subwords.END}))
    return library


def saved(folder, dtype=np.float32, files=1, adds_start=False, layers=2, edit=None, **changes):
    """The config and the tensors of a Llama, which has six rows more than its tokeniser."""
    config, rng = CONFIG | {"num_hidden_layers": layers} | changes, np.random.default_rng(0)
    shapes = {"model.embed_tokens": (296, 16), "model.norm": (16,)}
    shapes |= {} if config["tie_word_embeddings"] else {"lm_head": (296, 16)}
    layer = {"input_layernorm": (16,), "post_attention_layernorm": (16,)}
    layer |= {"self_attn.q_proj": (32, 16), "self_attn.o_proj": (16, 32), "mlp.down_proj": (16, 24)}
    layer |= dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (16, 16))
    layer |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (24, 16))
    if config["model_type"] == "qwen3":
        layer |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), (8,))
    shapes |= {f"model.layers.{n}.{k}": shape for n in range(layers) for k, shape in layer.items()}
    tensors = {
        f"{k}.weight": rng.normal(0, 0.5, shape).astype(dtype) for k, shape in shapes.items()
    }
    for name, shape in shapes.items():
        if config["model_type"] == "qwen2" and name.endswith(("q_proj", "k_proj", "v_proj")):
            tensors[f"{name}.bias"] = rng.normal(0, 0.5, shape[0]).astype(dtype)
    tensors = {name: edit(name, x) for name, x in tensors.items()} if edit else tensors
    tokeniser(folder, adds_start)
    (folder / "config.json").write_text(json.dumps(config))
    homes = {name: f"model-{n % files}.safetensors" for n, name in enumerate(tensors)}
    if files == 1:
        homes = dict.fromkeys(tensors, "model.safetensors")
    else:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    for file in set(homes.values()):
        own = {name: x for name, x in tensors.items() if homes[name] == file}
        safetensors.numpy.save_file(own, folder / file)
    return config, {name: x.astype(float) for name, x in tensors.items()}


def written(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def pairs(count, seed):
    """A sentence of the made-up corpus's words, and the same with one word spelled backwards."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        *first, last = rng.choice(["film", "plot", "was", "very", "good", "ends", "well"], 7)
        good, bad = (" ".join([*first, word]) for word in (last, last[::-1]))
        found.append({"sentence_good": good, "sentence_bad": bad})
    return found


def mild(name, x):
    """As in a trained model, a layer adds a little to the stream, and gains are positive."""
    if "norm" in name:
        return 1 + x / 2
    return x / 6 if "o_proj" in name or "down_proj" in name else x


def reshaping(folder, **changes):
    """The settings of the preset reshape, for a source in `folder` and made-up documents."""
    text = corpora.saved(folder.parent / "documents.jsonl", corpora.texts())
    settings = {"model.pretrained": str(folder), "data.path": str(text), "data.length": 16}
    return settings | {"train.steps": 0, "profile.enabled": False} | changes


def hollow(folder, **changes):
    """A Llama of any size, whose weights are zeros that the file system does not store."""
    config = CONFIG | changes
    width, mlp, size = (config[key] for key in ("hidden_size", "intermediate_size", "head_dim"))
    heads, keys = (size * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    layer = {"input_layernorm": [width], "post_attention_layernorm": [width]}
    layer |= {"self_attn.q_proj": [heads, width], "self_attn.o_proj": [width, heads]}
    layer |= {f"self_attn.{name}_proj": [keys, width] for name in "kv"}
    layer |= {"mlp.gate_proj": [mlp, width], "mlp.up_proj": [mlp, width]}
    layer["mlp.down_proj"] = [width, mlp]
    shapes = dict.fromkeys(("model.embed_tokens", "lm_head"), (config["vocab_size"], width))
    shapes["model.norm"] = [width]
    for n in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{n}.{name}": shape for name, shape in layer.items()}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    tokeniser(folder)
    (folder / "config.json").write_text(json.dumps(config))
    with (folder / "model.safetensors").open("wb") as file:
        text = json.dumps(header).encode()
        file.truncate(file.write(len(text).to_bytes(8, "little") + text) + end)
