"""Small random checkpoints as transformers saves them, and test sets as they are published."""

import json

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


def saved(folder, dtype=np.float32, files=1, adds_start=False, **changes):
    """The config and the tensors of a Llama, which has six rows more than its tokeniser."""
    config, rng = CONFIG | changes, np.random.default_rng(0)
    shapes = {"model.embed_tokens": (296, 16), "model.norm": (16,)}
    shapes |= {} if config["tie_word_embeddings"] else {"lm_head": (296, 16)}
    layer = {"input_layernorm": (16,), "post_attention_layernorm": (16,)}
    layer |= {"self_attn.q_proj": (32, 16), "self_attn.o_proj": (16, 32), "mlp.down_proj": (16, 24)}
    layer |= dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (16, 16))
    layer |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (24, 16))
    shapes |= {f"model.layers.{n}.{name}": shape for n in range(2) for name, shape in layer.items()}
    tensors = {
        f"{k}.weight": rng.normal(0, 0.5, shape).astype(dtype) for k, shape in shapes.items()
    }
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
