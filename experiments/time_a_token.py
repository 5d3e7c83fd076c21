"""Decoding at batch 1 and position 1,000, on a CPU: cached, recomputed, and in PyTorch.

python experiments/time_a_token.py OUT.csv      # needs `pip install torch`
"""

import argparse
from collections.abc import Callable
from typing import Any

from wideattn.system.allocator import keep_freed_memory

keep_freed_memory()  # as the command does

import numpy as np
import pandas as pd
import torch
from torch_model import Decoder

import wideattn
from wideattn.config.sweep import Run, expand
from wideattn.model import counts
from wideattn.model.decoding import Sampling
from wideattn.profiling import hardware, latency
from wideattn.training.programs import Programs
from wideattn.training.spec import resolve

PROMPT, TOKENS = 984, 32  # the mean position is 1,000
PLAIN = {"seeds": [0], "model.positions": "sinusoidal", "model.parameterisation": "standard"}
PLAIN |= {"hold": "params", "model.qk_norm": False, "model.zero_outputs": False}
# Weights in the blocks, and the depths that share them.
FAMILIES = {1_200_000: [1, 2, 6], 19_000_000: [1, 2, 6, 24]}
GREEDY = Sampling(np.float32(0), np.zeros(1, np.uint32), np.zeros(1, np.int32))


def contenders(run: Run) -> tuple[dict[str, Callable[[], Any]], dict[str, Any]]:
    programs = Programs(resolve(run))
    a, weights = programs.architecture, programs.training.initial(np.int32(0)).weights
    prompt = np.random.default_rng(0).integers(1, a.vocabulary, (1, PROMPT), np.uint16)

    def ours(cached: bool, count: int) -> Callable[[], Any]:
        text = programs.decoding.reading(1, PROMPT, a.length, cached)(weights, prompt)
        write = programs.decoding.writing(1, a.length, cached)

        def call() -> Any:
            nonlocal text
            again = text._replace(position=np.int32([PROMPT - 1]))
            text, tokens = write(weights, again, np.int32(count), GREEDY)
            return tokens

        return call

    model, last = Decoder(a, weights).eval(), torch.tensor(prompt[:, -1:].astype(np.int64))
    with torch.inference_mode():
        model(torch.tensor(prompt.astype(np.int64)), 0)

    @torch.inference_mode()
    def theirs() -> list[torch.Tensor]:
        tokens = [last]
        for position in range(PROMPT - 1, PROMPT - 1 + TOKENS):
            tokens.append(model(tokens[-1], position))
        return tokens[1:]

    calls = {"cached": ours(True, TOKENS), "pytorch": theirs, "recomputed": ours(False, 1)}
    np.testing.assert_array_equal(torch.cat(theirs(), 1), calls["cached"]()[:, :TOKENS])
    facts = {"shape": str(run.shape), "width": a.width, "parameters": counts.parameters(a)}
    return calls, facts | {"cache, MB": 4e-6 * counts.cache_entries(a)}


def measure(budget: int, depths: list[int]) -> list[dict[str, Any]]:
    study = wideattn.load_study("lm", PLAIN | {"parameters": budget, "depths": depths})
    models = [contenders(run) for run in expand(study)]
    calls = [call for own, _ in models for call in own.values()]
    times = latency.interleaved(f"{budget:,} weights", calls, 30, 20, fewest=7)
    medians = np.median(times, 1).reshape(len(models), -1) / [TOKENS, TOKENS, 1]
    return [
        {"budget": budget, **facts, "rounds": times.shape[1]}
        | {f"{name}, ms": value for name, value in zip(own, ms, strict=True)}
        for (own, facts), ms in zip(models, medians, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    out = parser.parse_args().out
    table = pd.DataFrame(row for family in FAMILIES.items() for row in measure(*family)).round(3)
    print(table.to_string(index=False))
    software = f"{hardware.software()}, torch {torch.__version__}"
    device = hardware.here()
    table.assign(device=device, software=software).to_csv(out, index=False)


if __name__ == "__main__":
    main()
