"""Made-up documents, and a study of them that trains in a moment."""

import json

import numpy as np

import wideattn
from wideattn.config.keys import flatten

WORDS = [
    "the",
    "a",
    "film",
    "plot",
    "was",
    "is",
    "not",
    "very",
    "good",
    "dull",
    "café",
    "映画",
    "🙂",
]
WORDS += ["and", "but", "it", "ends", "well"]
SMALL = {
    **{"hold": "none", "shapes": ["2x4"], "seeds": [0], "profile.enabled": False},
    **{"train.optimiser": "adamw", "train.learning_rate": 1e-2, "train.embedding_rate": 1},
    **{"model.qk_norm": False, "model.zero_outputs": False, "model.unroll": "auto"},
    **{"model.scale_embeddings": True, "model.embedding_std": 0.125, "train.decay_share": 0.2},
    "data": {"vocabulary": 290, "length": 16, "eval_examples": "all"},
    "model": {"width": 18, "head_dim": 4, "mlp_dim": 24, "queries_per_key": 2, "base_width": 8},
    "train": {"steps": 12, "batch": 8, "warmup": 2, "eval_every": 4, "checkpoint_every": 5},
}


def texts(count=200, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(8, 40))) + "." for _ in range(count)]


def lines(documents):
    return "".join(json.dumps({"id": n, "text": one}) + "\n" for n, one in enumerate(documents))


def saved(file, documents):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(lines(documents))
    return file


def overrides(path, changes=None):
    settings = flatten(SMALL) | {"data.path": str(path)} | (changes or {})
    if "data.tokeniser" in settings:
        del settings["data.vocabulary"]
    return {key: value for key, value in settings.items() if value is not None}


def study(path, changes=None):
    return wideattn.load_study("corpus-small", overrides(path, changes))


def arguments(path, changes=None):
    each = (f"{key}={json.dumps(value)}" for key, value in overrides(path, changes).items())
    return ["corpus-small", *(part for one in each for part in ("--set", one))]
