"""A pretrained encoder and its widest fold, and transformers on PyTorch, interleaved in one run.

python experiments/fine_tuning.py OUT.csv

Inputs have 16 positions, about as many as banking77's. It needs the extra `references`.
"""

import sys
from collections.abc import Callable
from typing import Any

from wideattn.system.allocator import keep_freed_memory

keep_freed_memory()  # as the command does; PyTorch gains from it too

import numpy as np
import pandas as pd
import torch
import transformers

import wideattn
from wideattn.config.sweep import models_of
from wideattn.profiling import calls, hardware, latency

BATCH, POSITIONS = 32, 16
STUDY = wideattn.load_study("finetune", {"shapes": ["6x12", "1x72"], "data.length": POSITIONS - 1})


def in_pytorch(mode: str, batch: int) -> Callable[[], Any]:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        STUDY.model.pretrained, attention_probs_dropout_prob=STUDY.model.attention_dropout
    ).train(mode == "training")
    tokens, labels = torch.randint(1000, 30_000, (batch, POSITIONS)), torch.zeros(batch).long()
    adam = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)

    def step() -> None:
        adam.zero_grad()
        model(tokens, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), STUDY.train.clip)
        adam.step()

    return step if mode == "training" else torch.inference_mode()(lambda: model(tokens))


def measure(mode: str, batch: int) -> dict[str, Any]:
    cases = [calls.Case(run, mode, batch, POSITIONS - 1, True) for run in models_of(STUDY)]
    each = {f"{case.run.shape}, ms": calls.prepared(case, case.programs()) for case in cases}
    each["transformers, ms"] = in_pytorch(mode, batch)
    times = latency.interleaved(f"{mode} at batch {batch}", list(each.values()), 40, 12)
    return {"mode": mode, "batch": batch} | dict(zip(each, np.median(times, 1), strict=True))


if __name__ == "__main__":
    kinds = ("inference", 1), ("inference", BATCH), ("training", BATCH)
    table = pd.DataFrame([measure(*kind) for kind in kinds]).round(2)
    references = f"torch {torch.__version__}, transformers {transformers.__version__}"
    machine = {
        "device": hardware.here(),
        "software": f"{hardware.software()}, {references}",
    }
    table.assign(**machine).to_csv(sys.argv[1], index=False)
    print(table.to_string(index=False), *machine.values(), sep="\n")
