"""Whether wideattn works on this machine: its kernels, a short study, and a resume.

Each part is a process of its own, one after another. Only one process can hold a TPU, and a
driver that aborts then fails one check and not the command.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wideattn.console import say

_RUN, _STEPS = "runs/2x2-seed0", 60
_LIMIT_SECONDS = 300  # for one process
_LOSS_TOLERANCE = 0.02  # a GPU does not repeat a run bit for bit

# Without attention dropout, a fused kernel trains. CLS makes the length odd.
_STUDY = """
shapes = ["2x2"]
seeds = [0]
data = {{ task = "listops", length = 32, train_examples = 2000, eval_examples = 64 }}
model = {{ width = 32, head_dim = 16, mlp_dim = 64, attention_dropout = 0 }}
mesh = {{ platform = "{platform}" }}
profile = {{ enabled = false }}

[train]
steps = {steps}
batch = {batch}
learning_rate = 3e-3
warmup = 5
schedule = "cosine"
eval_every = 30
checkpoint_every = 10
"""


class Check(NamedTuple):
    passed: bool
    finding: str


class _ProcessFailed(Exception):
    """A process hung, or did not end as it should."""


def checks(platform: str) -> Iterator[Check]:
    """Each as soon as it is made. They end at the first process that fails."""
    with tempfile.TemporaryDirectory(prefix="wideattn-") as name:
        folder = Path(name)
        try:
            module = ["wideattn.study.device_kernels", platform]
            printed = _run("the check of the kernels", module, folder)
            found = json.loads(re.findall(r'^\{"devices".*\}', printed, re.MULTILINE)[-1])
            devices = found["devices"]
            yield Check(True, f"JAX finds {devices} × {found['kind']}")
            yield from (Check(*check) for check in found["checks"])

            batch = devices * -(-32 // devices)
            study = _STUDY.format(platform=platform, steps=_STEPS, batch=batch)
            (folder / "check.toml").write_text(study, encoding="utf-8")
            yield _study(folder)
            yield _resume(folder)
        except _ProcessFailed as failure:
            yield Check(False, str(failure))


def _study(folder: Path) -> Check:
    _run("a short study", _compare(folder, "unbroken"), folder)
    result = json.loads((folder / "unbroken" / _RUN / "result.json").read_text("utf-8"))
    losses = _losses(folder / "unbroken")
    first, last = losses[:5].mean(), losses[-5:].mean()
    return Check(
        bool(last < first),
        f"a short study takes the loss from {first:.2f} to {last:.2f} "
        f"({result['mesh']}, {result['dtype']}, the {result['kernel']} kernel)",
    )


def _resume(folder: Path) -> Check:
    command = [*_compare(folder, "resumed"), "--shard", "0/1"]  # a shard writes no report
    _run("a stopped study", command, folder, stop_at=folder / "resumed" / _RUN / "metrics.jsonl")
    stopped_at = len(_losses(folder / "resumed"))
    printed = _run("a resumed study", command, folder)
    unbroken, resumed = _losses(folder / "unbroken"), _losses(folder / "resumed")
    if f"resuming from step {stopped_at}" not in printed or len(resumed) != len(unbroken):
        return Check(False, f"a run that was stopped at step {stopped_at} did not go on from there")
    difference = np.abs(resumed / unbroken - 1).max()
    return Check(
        bool(difference < _LOSS_TOLERANCE),
        f"a run resumed at step {stopped_at} of {_STEPS} differs from an unbroken one "
        f"by {difference:.1e} in its losses",
    )


def _compare(folder: Path, out: str) -> list[str]:
    return ["wideattn", "compare", str(folder / "check.toml"), "--out", str(folder / out)]


def _losses(study: Path) -> Float[np.ndarray, " steps"]:
    lines = (study / _RUN / "metrics.jsonl").read_text("utf-8").splitlines()
    return np.array([json.loads(line)["loss"] for line in lines])


def _run(title: str, module: list[str], folder: Path, stop_at: Path | None = None) -> str:
    """What `python -m` printed. It is sent SIGTERM as soon as the file `stop_at` exists."""
    log, deadline = folder / "log.txt", time.monotonic() + _LIMIT_SECONDS
    environment = os.environ | {"WIDEATTN_CACHE": str(folder / "cache")}
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *module], stdout=output, stderr=output, env=environment
        )
    try:
        if stop_at:
            while process.poll() is None and not stop_at.exists() and time.monotonic() < deadline:
                time.sleep(0.005)
            process.terminate()
        status = process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        raise _ProcessFailed(f"{title} did not end within {_LIMIT_SECONDS} s") from None
    finally:
        process.kill()
        process.wait()
    printed = log.read_text("utf-8", errors="replace")
    if status != (128 + signal.SIGTERM if stop_at else 0):
        earlier, _, last_line = printed.strip().rpartition("\n")
        if earlier:
            say(earlier)
        raise _ProcessFailed(f"{title} ended with status {status}: {last_line}")
    return printed
