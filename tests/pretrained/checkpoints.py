"""Tiny checkpoints in BERT's format, and BERT itself in NumPy."""

import json
import os
import string

import numpy as np
import safetensors.numpy
import tokenizers
from scipy.special import erf, softmax

ONLINE = {k: v for k, v in os.environ.items() if k not in ("HF_HUB_OFFLINE", "HF_HUB_CACHE")}
COMMIT = "0123456789abcdef" * 2 + "01234567"
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
LETTERS = string.ascii_lowercase + string.digits
VOCABULARY = [*SPECIAL, "fine", "dull", "film", "[", "]", *LETTERS, *(f"##{x}" for x in LETTERS)]


def saved(folder, layers=2, heads=2, width=8, positions=24, **config):
    rng, mlp_dim = np.random.default_rng(0), 2 * width
    shapes = {
        "embeddings.word_embeddings.weight": (len(VOCABULARY) + 3, width),  # as padded tables are
        "embeddings.position_embeddings.weight": (positions, width),
        "embeddings.token_type_embeddings.weight": (2, width),
    }
    parts = {"embeddings.LayerNorm": (width,)}
    for layer in (f"encoder.layer.{index}" for index in range(layers)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            parts[f"{layer}.attention.{name}"] = (width, width)
        parts[f"{layer}.intermediate.dense"] = (mlp_dim, width)
        parts[f"{layer}.output.dense"] = (width, mlp_dim)
        parts[f"{layer}.attention.output.LayerNorm"] = parts[f"{layer}.output.LayerNorm"] = (width,)
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights = {
        name: (0.3 * rng.normal(size=shape) + name.endswith("Norm.weight")).astype(np.float32)
        for name, shape in shapes.items()
    }
    sizes = {"num_hidden_layers": layers, "num_attention_heads": heads, "hidden_size": width}
    sizes |= {"intermediate_size": mlp_dim, "max_position_embeddings": positions}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokeniser = {
        "version": "1.0",
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [
            {"id": index, "content": name, "special": True} | flags
            for index, name in enumerate(SPECIAL)
        ],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {name: index for index, name in enumerate(VOCABULARY)},
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"} | sizes | config))
    (folder / "tokenizer.json").write_text(json.dumps(tokeniser))
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder


def as_roberta(folder, unigram):
    """Turns what `saved` wrote into RoBERTa's format, with a BPE or XLM-RoBERTa's tokeniser."""
    names = ["<s>", "<pad>", "</s>", "<unk>", *VOCABULARY[4:9], "▁", *LETTERS, "<", "/", ">"]
    names += [f"unused{number}" for number in range(len(VOCABULARY) - len(names))]
    if unigram:
        model = tokenizers.models.Unigram([(name, -1.0) for name in names], 3)
    else:
        model = tokenizers.models.BPE({name: n for n, name in enumerate(names)}, [])
    tokeniser = tokenizers.Tokenizer(model)
    tokeniser.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokeniser.add_special_tokens(names[:4])
    tokeniser.save(str(folder / "tokenizer.json"))
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "xlm-roberta" if unigram else "roberta", "pad_token_id": 1}
    (folder / "config.json").write_text(json.dumps(config))
    return names


def hidden_states(folder, ids, types, groups, mlps=1, heads=2, first_position=0):
    """Of one input. Each of `groups` lists the layers that stand side by side."""
    w = safetensors.numpy.load_file(folder / "model.safetensors")

    def dense(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, names):
        z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return np.mean([z * w[f"{name}.weight"] + w[f"{name}.bias"] for name in names], 0)

    def attention(x, layer):
        q, k, v = (
            dense(x, f"{layer}.attention.self.{name}").reshape(len(x), heads, -1).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        mixed = softmax(q @ k.mT / q.shape[-1] ** 0.5, -1) @ v
        return dense(mixed.swapaxes(0, 1).reshape(x.shape), f"{layer}.attention.output.dense")

    def mlp(x, layer):
        h = dense(x, f"{layer}.intermediate.dense")
        return dense(h * (1 + erf(h / 2**0.5)) / 2, f"{layer}.output.dense")

    rows = {"word": ids, "position": first_position + np.arange(len(ids)), "token_type": types}
    x = sum(w[f"embeddings.{name}_embeddings.weight"][at] for name, at in rows.items())
    x = norm(x, ["embeddings.LayerNorm"])
    for group in groups:
        layers = [f"encoder.layer.{index}" for index in group]
        x = x + sum(attention(x, layer) for layer in layers)
        x = norm(x, [f"{layer}.attention.output.LayerNorm" for layer in layers])
        x = x + np.mean([mlp(x, layer) for layer in layers[:mlps]], 0)
        x = norm(x, [f"{layer}.output.LayerNorm" for layer in layers])
    return x
