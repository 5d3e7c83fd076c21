"""Prints, as JSON, how far our logits are from those of transformers, over its largest.

Given a folder, it makes small random models there. Given names on the hub too, it takes those, and
given runs' folders, their exports.
"""

import json
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers

import wideattn
from tests.language import checkpoints
from wideattn.hf import llama
from wideattn.trained.export import export

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
CASES = {
    "llama": ("llama", {"rope_parameters": LLAMA3}),
    "mistral": ("mistral", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN}),
    "qwen3": ("qwen3", {}),
    "qwen3-yarn": ("qwen3", {"rope_parameters": YARN | {"beta_fast": 3, "beta_slow": 0.5}}),
}


def theirs(source, ids):
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    return model.requires_grad_(False)(torch.tensor(ids)).logits.numpy()


def ours(source):
    study = wideattn.load_study("corpus-small", {"model.pretrained": str(source)})
    return wideattn.build_model(study, study.shapes[0])


def error(model, source):
    ids = np.random.default_rng(0).integers(model.architecture.classes, size=(2, 100))
    expected = theirs(source, ids)
    return float(abs(model(ids + 1) - expected).max() / abs(expected).max())


def of_random_models(folder):
    errors = {}
    for name, (kind, changes) in CASES.items():
        settings = checkpoints.CONFIG | {"max_position_embeddings": 128} | changes
        rotary = settings.get("rope_parameters", {"rope_type": "default"})
        settings["rope_parameters"] = rotary | {"rope_theta": settings.pop("rope_theta")}
        config = transformers.AutoConfig.for_model(**settings | {"model_type": kind})
        torch.manual_seed(0)
        made = transformers.AutoModelForCausalLM.from_config(config)
        for weight in made.parameters():  # or biases would be 0, and gains 1
            torch.nn.init.normal_(weight, std=0.5)
        made.to(torch.bfloat16).save_pretrained(folder / name, max_shard_size="10KB")
        checkpoints.tokeniser(folder / name)
        errors[name] = error(model := ours(folder / name), folder / name)

        written, tensors = llama.checkpoint_of(model, 0, 0)
        (out := folder / f"{name}-export").mkdir()
        (out / "config.json").write_text(json.dumps(written))
        safetensors.numpy.save_file(tensors, out / "model.safetensors", {"format": "pt"})
        errors[out.name] = error(model, out)
    return errors


def of_named(name, folder):
    if not Path(name, "result.json").exists():
        return error(ours(name), name)
    run = wideattn.load_run(name)
    export(run, "hf", folder / run.name, False, 0)
    return error(run.model, folder / run.name)


if __name__ == "__main__":
    folder, *named = sys.argv[1:]
    errors = {name: of_named(name, Path(folder)) for name in named}
    print(json.dumps(errors or of_random_models(Path(folder))))
