"""`evaluate --tests` beside lm-evaluation-harness: the same items, cores and float32, in one run.

pip install lm-eval accelerate torch transformers
python experiments/against_lm_eval.py OUT.csv MODEL arc_easy.jsonl lambada.jsonl blimp/

The files are JSON Lines, with query, choices and gold; context and continuation; or sentence_good
and sentence_bad. Our time is the whole command's, with a cold cache. The harness's is only that of
its `loglikelihood`, without its imports and its loading.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from wideattn.profiling import hardware

BATCH = 16


def item_of(row: dict) -> tuple[str, list[str], int]:
    if "choices" in row:
        return row["query"], row["choices"], row["gold"]
    if "sentence_good" in row:
        return "", [row["sentence_good"], row["sentence_bad"]], 0
    return row["context"], [row["continuation"]], 0


def theirs(model: HFLM, path: Path) -> tuple[pd.DataFrame, float]:
    files = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    items = {
        (file.stem, number): item_of(json.loads(line))
        for file in files
        for number, line in enumerate(file.read_bytes().splitlines())
    }
    pairs = [(context, f" {one}") for context, answers, _ in items.values() for one in answers]
    began = time.perf_counter()
    found = iter(
        model.loglikelihood([Instance("loglikelihood", {}, one, 0) for one in pairs], True)
    )
    seconds, rows = time.perf_counter() - began, []
    for (test, number), (_, answers, right) in items.items():
        scores, is_greedy = zip(*(next(found) for _ in answers), strict=True)
        correct = np.argmax(scores) == right if answers[1:] else is_greedy[0]
        rows.append((test, number, bool(correct), scores[right]))
    return pd.DataFrame(rows, columns=["test", "item", "correct", "log_probability"]), seconds


def ours(name: str, path: Path) -> tuple[pd.DataFrame, float]:
    with tempfile.TemporaryDirectory() as out:
        line = [sys.executable, "-m", "wideattn", "evaluate", name, "--tests", path, "--out", out]
        cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "JAX_PLATFORMS": "cpu"}
        began = time.perf_counter()
        subprocess.run(line, env=cold, check=True)
        return pd.read_csv(Path(out, "items.csv")), time.perf_counter() - began


def main(out: str, name: str, *paths: str) -> None:
    model, rows = HFLM(name, dtype="float32", device="cpu", batch_size=BATCH), []
    for path in map(Path, paths):
        (own, own_seconds), (other, seconds) = ours(name, path), theirs(model, path)
        both = other.merge(own, "left", ["test", "item"], suffixes=("_theirs", ""))
        gaps = (both.log_probability - both.log_probability_theirs).abs()
        rows.append(
            {"test": path.stem, "items": len(both), "largest_gap": gaps.max(skipna=False)}
            | {"accuracy": both.correct.mean(), "their_accuracy": both.correct_theirs.mean()}
            | {"items_judged_otherwise": (both.correct != both.correct_theirs).sum()}
            | {"seconds": own_seconds, "their_seconds": seconds, "ratio": seconds / own_seconds}
            | {"processor": hardware.processor()}
        )
        pd.DataFrame(rows).to_csv(out, index=False)
    print(pd.DataFrame(rows).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
