"""Whether wideattn works on this machine: its kernels, a short study, a resume, and its speed.

Each part is a process of its own, one after another. Only one process can hold a TPU, and a
driver that aborts then fails one check and not the command.
"""

import json
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from wideattn.config.sweep import models_of
from wideattn.parallel import kernel_check, kernel_choice, mesh
from wideattn.parallel.sizes import Machine
from wideattn.profiling import described, estimates, hardware, rows
from wideattn.profiling.calls import Case
from wideattn.profiling.chips import chip_of
from wideattn.profiling.roofline import roofline
from wideattn.study.loading import load_study
from wideattn.study.runner import compare
from wideattn.system.console import say
from wideattn.system.errors import UserError, WorkerDied
from wideattn.system.processes import Child, how_it_ended
from wideattn.training.programs import Programs

_RUN, _STEPS, _HEAD_DIM = "runs/2x2-seed0", 60, 64
_LIMIT_SECONDS = 300  # for one process
_TIMED_ON_A_CPU, _TIMED = "demo", "imdb-byte-fused"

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
    figures: dict[str, Any] = {}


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
            yield _run("the timing of a step", folder, _speed, platform)[0]
        except _ProcessFailed as failure:
            yield Check(False, str(failure))


def _kernels(platform: str) -> tuple[int, list[Check]]:
    """The number of devices, and the checks of their kernels."""
    devices = mesh.devices_of(platform)
    device = devices[0]
    found = [Check(True, f"JAX finds {len(devices)} × {device.device_kind}")]
    kinds = {"": (False, 1), "causal ": (True, 1), "causal and grouped ": (True, 2)}
    for kind, settings in kinds.items():
        auto = kernel_check.Trial("auto", device.platform, "bfloat16", _HEAD_DIM, *settings)
        capability = Machine.of(devices).capability
        chosen = kernel_choice.chosen(auto.architecture(), "auto", device.platform, capability)
        for kernel in dict.fromkeys([chosen, "blocked"]):
            passed, finding = kernel_check.outcome(auto._replace(kernel=kernel))
            found.append(Check(passed, f"the {kind}{kernel} kernel {finding}"))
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
    # A GPU does not repeat a run bit for bit, but it comes nearer than another precision does.
    dtype = json.loads((out / _RUN / "result.json").read_text("utf-8"))["dtype"]
    other = {"model.dtype": "bfloat16" if dtype == "float32" else "float32"}
    _run("a study in another precision", folder, _compare, folder / "other", shard, other)
    difference, of_rounding = (
        float(np.abs(losses / unbroken - 1).max())
        for losses in (resumed, _losses(folder / "other"))
    )
    return Check(
        difference <= 2 * of_rounding,
        f"a run resumed at step {stopped_at} of {_STEPS} differs from an unbroken one by "
        f"{difference:.1e} in its losses, and bfloat16 from float32 by {of_rounding:.1e}",
    )


def _compare(out: Path, shard: tuple[int, int] | None = None, changes: Mapping = {}) -> None:
    study = load_study(out.parent / "check.toml", changes)
    (run,) = compare(study, out, shard=shard).itertuples()
    if run.status == "failed":
        raise UserError(run.reason)


def _speed(platform: str) -> Check:
    """A training step of a preset's deepest shape on one device, beside its plan's bound."""
    device = mesh.own_device(platform)
    preset = _TIMED_ON_A_CPU if device.platform == "cpu" else _TIMED
    chip = chip_of(device.device_kind)
    settings = {"mesh.platform": platform, "mesh.data": 1, "profile.peak_memory": False}
    run = models_of(load_study(preset, settings))[0]
    case = Case(run, "training", run.study.train.batch, run.study.data.length, fast=True)
    programs = case.programs()
    (row,) = rows.measure([[case]], lambda _: programs)
    step = f"a training step of {preset}'s {run.shape}"
    if row["status"] != "measured":
        return Check(True, f"{step} {row['reason']}", row)
    ms = row["latency_ms"]
    words = f"{step} takes {ms:.3g} ms, at {row['flops'] / ms / 1e9:.3g} TFLOP/s"
    if not chip:
        return Check(True, f"{words}; this device's peak is not known", row)
    least = estimates.least_step_seconds(programs.spec, chip)
    if chip.gpu:  # compiled as a plan compiles it
        planned = Programs(programs.spec, [device], described.compiler_options(chip))
        least = roofline(case.program(planned).as_text(), chip).least_seconds
    bound = {
        "least_step_ms": 1e3 * least,
        "most_flops_utilisation": row["flops"] / least / chip.flops,
    }
    return Check(
        True,
        f"{words}, or {row['flops'] / ms * 1e3 / chip.flops:.0%} of peak; the plan's bound is "
        f"{1e3 * least:.3g} ms, or {bound['most_flops_utilisation']:.0%}",
        row | bound,
    )


def as_json(found: list[Check]) -> str:
    """What a user can send us."""
    each = [{"passed": one.passed, "finding": one.finding} for one in found]
    facts = {"software": hardware.software(), "processor": hardware.processor(), "checks": each}
    return json.dumps(facts | {"step": found[-1].figures}, indent=1, default=float) + "\n"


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
