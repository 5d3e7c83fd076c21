"""Runs in llama.cpp: whether it gives their token ids and their perplexity, and how fast it writes.

micromamba create -p llama -c conda-forge llama.cpp
python experiments/against_llama_cpp.py OUT.csv llama/bin TEXT.txt RUN...

Speeds are of 64 tokens after an empty context, on two threads. The runs take turns for five rounds.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from etils import epath
from scipy.special import log_softmax

import wideattn
from wideattn.profiling import hardware
from wideattn.trained.export import export
from wideattn.trained.run import TrainedRun

AWKWARD = (
    "It's 12345.678 °C,  isn't it?\n\n\tcafé 映画 🙂👩\u200d👩\u200d👧 I'LL   pay $1,000...\r\n"
    "def f(x):\n    return x**2  # ok\n \nПривет, мир! ٣٤٥ a\u00a0b <|endoftext|> <s> end "
)
WINDOWS, ROUNDS = 8, 5


def called(program: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    line = [program, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{program.name} failed:\n{done.stderr[-2000:]}")
    return done


def gives_the_same_ids(programs: Path, run: TrainedRun, model: Path, text: str = AWKWARD) -> bool:
    (file := model.with_name("text.txt")).write_bytes(text.encode())
    options = "--ids", "--no-parse-special", "--no-escape"
    done = called(programs / "llama-tokenize", "-m", model, "-f", file, *options)
    return json.loads(done.stdout) == [
        *run.study.data.start,
        *run.tokeniser.ids([text])[0].tolist(),
    ]


def perplexities(programs: Path, run: TrainedRun, model: Path, text: Path) -> tuple[float, float]:
    """Ours and theirs. llama.cpp scores the second half of each window."""
    n, start = run.architecture.length, run.study.data.start
    options = "-c", n, "-b", n, "--chunks", WINDOWS, "-t", 2, "--no-escape"
    for _ in range(3):  # now and then it ends well without printing its last line
        done = called(programs / "llama-perplexity", "-m", model, "-f", text, *options)
        if found := re.search(r"PPL = ([\d.]+)", done.stdout + done.stderr):
            break
    else:
        raise RuntimeError(f"llama-perplexity gave no perplexity:\n{done.stderr[-2000:]}")
    ids = [*start, *run.tokeniser.ids([text.read_text()])[0]]
    windows, losses = np.array(ids[: WINDOWS * n], int).reshape(WINDOWS, n), []
    windows[:, : len(start)] = start
    for window in windows:
        scores = log_softmax(np.asarray(run.model(window[None] + 1))[0, n // 2 : -1], -1)
        losses.append(-scores[np.arange(len(scores)), window[n // 2 + 1 :]])
    return float(np.exp(np.mean(losses))), float(found[1])


def speed(programs: Path, model: Path) -> float:
    options = "-p", 0, "-n", 64, "-r", 2, "-t", 2, "-o", "json"
    return json.loads(called(programs / "llama-bench", "-m", model, *options).stdout)[0]["avg_ts"]


def main(out: str, folder: str, text: str, *runs: str) -> None:
    programs, rows, models = Path(folder), [], []
    with tempfile.TemporaryDirectory() as scratch:
        for number, run in enumerate(map(wideattn.load_run, runs)):
            model = Path(export(run, "gguf", epath.Path(scratch, str(number)), False, 0)[0])
            ours, theirs = perplexities(programs, run, model, Path(text))
            rows.append(
                {"run": run.name, "same_ids": gives_the_same_ids(programs, run, model)}
                | {"perplexity": ours, "their_perplexity": theirs}
            )
            models.append(model)
        speeds = np.array([[speed(programs, model) for model in models] for _ in range(ROUNDS)])
    table = pd.DataFrame(rows).assign(tokens_per_second=np.median(speeds, 0))
    table["times_the_first"] = np.median(speeds / speeds[:, :1], 0)
    table.round(3).assign(processor=hardware.processor()).to_csv(out, index=False)
    print(table.to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
