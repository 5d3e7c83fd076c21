"""The benchmark's programs in this checkout and in another, each in a process, timed in turn.

git worktree add ../release 20d1b19
python experiments/side_by_side.py OUT.csv ../release
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from wideattn.profiling import hardware

HERE = Path(__file__).resolve().parents[1]
SECONDS, FEWEST_ROUNDS = 15, 5
PLAIN = {"model.dropout": 0, "model.attention_dropout": 0}
SMALL = {"model.width": 32, "model.head_dim": 16, "model.mlp_dim": 64, "data.length": 256}
TASKS = {
    "1x48 inference": ("inference", 1, {"shapes": ["1x48"]}),
    "1x48 training": ("training", 32, {"shapes": ["1x48"]} | PLAIN),
    "1x48 training, dropout 0.1": ("training", 32, {"shapes": ["1x48"]}),
    "6x8 inference": ("inference", 1, {"shapes": ["6x8"]} | PLAIN),
    "6x8 training": ("training", 4, {"shapes": ["6x8"], "train.accumulate": 2} | PLAIN),
    "4x1 training, width 32": ("training", 32, {"shapes": ["4x1"]} | SMALL | PLAIN),
}
# It runs under both versions, and prints the milliseconds of a call for each line that it reads.
TIMING = """
import json, sys, timeit
from wideattn.cli import keep_freed_memory
keep_freed_memory()
import jax, wideattn
from wideattn.config.sweep import expand
from wideattn.profiling import calls
mode, batch, settings = json.loads(sys.argv[1])
run = expand(wideattn.load_study("imdb-byte", settings | {"train.batch": batch}))[0]
case = calls.Case(run, mode, batch, run.study.data.length, True)
call = calls.prepared(case, case.programs())
jax.block_until_ready(call())
print("ready", flush=True)
for _ in sys.stdin:
    print(1e3 * timeit.timeit(lambda: jax.block_until_ready(call()), number=1), flush=True)
"""


def measure(task: str, other: Path) -> dict[str, float | str]:
    line = [sys.executable, "-P", "-c", TIMING, json.dumps(TASKS[task])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    both = [
        subprocess.Popen(line, env=os.environ | {"PYTHONPATH": str(checkout)}, **pipes)
        for checkout in (other, HERE)
    ]

    def timed(process: subprocess.Popen) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    assert all(process.stdout.readline() == "ready\n" for process in both)
    rounds, began = [], time.monotonic()
    while len(rounds) < FEWEST_ROUNDS or time.monotonic() - began < SECONDS:
        rounds.append([timed(process) for process in both])
    for process in both:
        process.communicate()
    theirs, ours = np.median(rounds, 0)
    row = {"task": task, "rounds": len(rounds), "other, ms": theirs, "this, ms": ours}
    return row | {"ratio": theirs / ours}


def main(out: str, other: str) -> None:
    table = pd.DataFrame(measure(task, Path(other).resolve()) for task in TASKS).round(3)
    print(table.to_string(index=False))
    machine = {"device": hardware.here(), "software": hardware.software()}
    table.assign(**machine).to_csv(out, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
