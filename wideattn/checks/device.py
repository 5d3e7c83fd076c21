"""Whether wideattn works on this machine: its kernels, a short study, and a resume.

Each part is a process of its own, one after another. Only one process can hold a TPU, and a
driver that aborts then fails one check and not the command.
"""

import json
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from wideattn.parallel import kernel_check, kernel_choice, mesh
from wideattn.parallel.sizes import Machine
from wideattn.study.loading import load_study
from wideattn.study.runner import compare
from wideattn.system.console import say
from wideattn.system.errors import UserError, WorkerDied
from wideattn.system.processes import Child, how_it_ended

_RUN, _STEPS, _HEAD_DIM = "runs/2x2-seed0", 60, 64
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
    """Each check, as soon as it is made. They end at the first process that fails."""
    with tempfile.TemporaryDirectory(prefix="wideattn-") as name:
        folder = Path(name)
        try:
            (devices, found), _ = _run("the check of the kernels", folder, _kernels, platform)
            yield from found
            batch = devices * -(-32 // devices)
            study = _STUDY.format(platform=platform, steps=_STEPS, batch=batch)
            (folder / "check.toml").write_text(study, encoding="utf-8")
            yield _study(folder)
            yield _resume(folder)
        except _ProcessFailed as failure:
            yield Check(False, str(failure))


def _kernels(platform: str) -> tuple[int, list[Check]]:
    """The number of devices, and the checks of their kernels."""
    devices = mesh.devices_of(platform)
    device = devices[0]
    found = [Check(True, f"JAX finds {len(devices)} × {device.device_kind}")]
    for causal in (False, True):
        auto = kernel_check.Trial("auto", device.platform, "bfloat16", _HEAD_DIM, causal)
        chosen = kernel_choice.chosen(
            auto.architecture(), "auto", device.platform, Machine.of(devices).capability
        )
        for kernel in dict.fromkeys([chosen, "blocked"]):
            passed, finding = kernel_check.outcome(auto._replace(kernel=kernel))
            name = f"the causal {kernel} kernel" if causal else f"the {kernel} kernel"
            found.append(Check(passed, f"{name} {finding}"))
    return len(devices), found


def _study(folder: Path) -> Check:
    _run("a short study", folder, _compare, folder / "unbroken")
    result = json.loads((folder / "unbroken" / _RUN / "result.json").read_text("utf-8"))
    losses = _losses(folder / "unbroken")
    first, last = losses[:5].mean(), losses[-5:].mean()
    return Check(
        bool(last < first),
        f"a short study takes the loss from {first:.2f} to {last:.2f} "
        f"({result['mesh']}, {result['dtype']}, the {result['kernel']} kernel)",
    )


def _resume(folder: Path) -> Check:
    out, shard = folder / "resumed", (0, 1)  # a shard writes no report
    _run("a stopped study", folder, _compare, out, shard, stop_at=out / _RUN / "metrics.jsonl")
    stopped_at = len(_losses(out))
    _, printed = _run("a resumed study", folder, _compare, out, shard)
    unbroken, resumed = _losses(folder / "unbroken"), _losses(out)
    if f"resuming from step {stopped_at}" not in printed or len(resumed) != len(unbroken):
        return Check(False, f"a run that was stopped at step {stopped_at} did not go on from there")
    difference = np.abs(resumed / unbroken - 1).max()
    return Check(
        bool(difference < _LOSS_TOLERANCE),
        f"a run resumed at step {stopped_at} of {_STEPS} differs from an unbroken one "
        f"by {difference:.1e} in its losses",
    )


def _compare(out: Path, shard: tuple[int, int] | None = None) -> None:
    (run,) = compare(load_study(out.parent / "check.toml"), out, shard=shard).itertuples()
    if run.status == "failed":
        raise UserError(run.reason)


def _losses(study: Path) -> Float[np.ndarray, " steps"]:
    lines = (study / _RUN / "metrics.jsonl").read_text("utf-8").splitlines()
    return np.array([json.loads(line)["loss"] for line in lines])


def _run(
    title: str, folder: Path, function: Callable, *arguments: Any, stop_at: Path | None = None
) -> tuple[Any, str]:
    """A call's value and what it printed. It gets SIGTERM as soon as the file `stop_at` exists."""
    lines, deadline = list[str](), time.monotonic() + _LIMIT_SECONDS
    caches = dict.fromkeys(("WIDEATTN_CACHE", "JAX_COMPILATION_CACHE_DIR"), str(folder / "cache"))
    with Child(caches) as child:
        child.call(function, *arguments)
        if stop_at:
            while child.is_alive and not stop_at.exists() and time.monotonic() < deadline:
                time.sleep(0.005)
            child.stop()
        try:
            return child.result(lines.append, _LIMIT_SECONDS), "\n".join(lines)
        except TimeoutError:
            raise _ProcessFailed(f"{title} was silent for {_LIMIT_SECONDS} s") from None
        except (UserError, RuntimeError) as error:
            as_asked = how_it_ended(-signal.SIGTERM)
            if stop_at and isinstance(error, WorkerDied) and str(error) == as_asked:
                return None, ""
            *earlier, last_line = *lines, *str(error).strip().splitlines()
            if earlier:
                say("\n".join(earlier))
            raise _ProcessFailed(f"{title} failed: {last_line}") from None
