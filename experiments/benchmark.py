"""wideattn against the same model in PyTorch, interleaved in one run. Needs `pip install torch`.

python experiments/benchmark.py OUT.csv [--reviews aclImdb_v1.tar.gz] [--only TEXT]
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from wideattn.system.allocator import keep_freed_memory

keep_freed_memory()  # as the command does; PyTorch gains from it too
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the two share one GPU

import jax
import numpy as np
import pandas as pd
import torch
from torch_model import Classifier

import wideattn
from wideattn.config.sweep import expand
from wideattn.data import dataset
from wideattn.model import counts
from wideattn.profiling import calls, hardware, latency, memory
from wideattn.profiling.chips import chip_of
from wideattn.training.programs import Programs

ON_GPU = jax.default_backend() == "gpu"
DEVICE = "cuda" if ON_GPU else "cpu"
DTYPE = torch.bfloat16 if ON_GPU else torch.float32
Call = Callable[[], Any]


class Task(NamedTuple):
    name: str
    settings: dict[str, Any]
    batch: int = 0
    """Of a training step, or 0 for inference on one example at a time."""
    cpu_part: int = 32
    """On a CPU, a model with a layer of every row sums gradients over parts of this size."""


PLAIN = {"model.dropout": 0, "model.attention_dropout": 0}
WIDE, DEEP = {"shapes": ["1x48"]}, {"shapes": ["6x8"]} | PLAIN
SMALL = {"model.width": 32, "model.head_dim": 16, "model.mlp_dim": 64, "data.length": 256}
TASKS = [
    Task("1x48 inference", WIDE),
    Task("1x48 training", WIDE | PLAIN, 32, 2),
    Task("1x48 training, dropout 0.1", WIDE, 32, 1),
    Task("6x8 inference, real reviews", DEEP),
    Task("6x8 training", DEEP, 32 if ON_GPU else 4, 2),
    Task("4x1 training, width 32", {"shapes": ["4x1"]} | SMALL | PLAIN, 32),
]
REVIEWS = 8


def finished(call: Call) -> Call:
    return lambda: (call(), ON_GPU and torch.cuda.synchronize())[1]


def torch_inference(model: Any, inputs: list[np.ndarray]) -> Call:
    tensors = [torch.tensor(x.astype(np.int64), device=DEVICE) for x in inputs]

    @torch.inference_mode()
    def call() -> list[torch.Tensor]:
        return [model(tokens) for tokens in tensors]

    return call


def torch_step(model: Any, programs: Programs, part: int) -> Call:
    batch = calls.random_batch(programs, programs.train.batch)
    tokens, labels = (
        torch.tensor(np.asarray(x, np.int64), device=DEVICE)
        for x in (batch["tokens"], batch["targets"])
    )
    adam = torch.optim.AdamW(model.parameters(), 1e-6, (0.9, 0.98), 1e-9, 0.1, fused=True)

    def step() -> None:
        adam.zero_grad()
        for x, y in zip(tokens.split(part), labels.split(part), strict=True):
            with torch.autocast(DEVICE, torch.bfloat16, ON_GPU):
                loss = torch.nn.functional.cross_entropy(model(x), y, reduction="sum")
            (loss / len(labels)).backward()
        adam.step()

    return step


def contenders(task: Task, reviews: str | None) -> tuple[dict[str, Call], float, float]:
    """The calls to time, and the FLOPs and bytes of weights that ours cannot do without."""
    batch = task.batch or 1
    part = batch if ON_GPU else min(task.cpu_part, batch)
    settings = task.settings | {"train.batch": batch, "mesh.data": 1}
    if "1x48" not in task.name:
        settings["train.accumulate"] = batch // part
    run = expand(wideattn.load_study("imdb-byte", settings))[0]
    mode = "training" if task.batch else "inference"
    case = calls.Case(run, mode, batch, run.study.data.length, fast=True)
    programs = case.programs()
    a, weights = programs.architecture, programs.training.initial(np.int32(0)).weights

    inputs = [np.asarray(calls.random_batch(programs, 1)["tokens"])]
    if "reviews" in task.name:
        test = dataset.load(run.study.data.model_copy(update={"path": reviews})).test
        inputs = [row[row > 0][None] for row in test.tokens(slice(REVIEWS))]
    frozen = programs.inference.freeze(weights)
    each = [
        partial(programs.inference.logits(1, x.size), frozen, programs.layout.put(x, 1))
        for x in inputs
    ]
    found: dict[str, Call] = {
        "wideattn": calls.prepared(case, programs) if task.batch else lambda: [f() for f in each]
    }
    if task is TASKS[0]:
        every_row = case._replace(fast=False)
        found["wideattn, every row"] = calls.prepared(every_row, every_row.programs())

    for name, one_row in (("pytorch", False), ("pytorch, one row", True)):
        model = Classifier(a, weights, one_row).to(DEVICE).eval()
        theirs = torch.cat(torch_inference(model, inputs)()).cpu()
        np.testing.assert_allclose(
            theirs, np.vstack([f() for f in each]), atol=0.1 if ON_GPU else 1e-4
        )
        model = model.train() if task.batch else model.to(DTYPE)
        compiled = {f"{name}, compiled": torch.compile(model)} if ON_GPU and not one_row else {}
        for label, one in ({name: model} | compiled).items():
            size = batch if one_row and a.layers == 1 else part
            found[label] = finished(
                torch_step(one, programs, size) if task.batch else torch_inference(one, inputs)
            )

    needed = memory.needed(
        programs, programs.inference.logits(1, inputs[0].size), training=False
    ).weights
    if task.batch:  # weights and two moments are read and written
        return found, counts.step_flops(a, batch), 6 * 4 * counts.parameters(a)
    unread = 8 * a.width * a.heads * a.head_dim * bool(frozen.tables)  # Wq and Wk
    flops = (counts.inference_flops(a.model_copy(update={"length": x.size}), 1) for x in inputs)
    return found, sum(flops), (needed - unread) * len(inputs)


def probes() -> tuple[dict[str, Call], float, float]:
    """A large product and a large matrix times a vector, with their FLOPs and bytes."""
    size = 8192 if ON_GPU else 1536
    square = torch.ones(size, size, device=DEVICE, dtype=DTYPE)
    tall, vector = torch.ones(16 * size, 1024, device=DEVICE), torch.ones(1024, device=DEVICE)
    found = {"product": finished(lambda: square @ square), "read": finished(lambda: tall @ vector)}
    return found, 2 * size**3, tall.nbytes


def measure(task: Task, reviews: str | None) -> dict[str, Any]:
    (own, flops, size), (machine, probe_flops, probe_size) = contenders(task, reviews), probes()
    everything = own | machine
    times = latency.interleaved(task.name, list(everything.values()), 40, 15)
    ms = dict(zip(everything, np.median(times, 1), strict=True))
    floor = max(flops / probe_flops * ms.pop("product"), size / probe_size * ms.pop("read"))
    row = {"task": task.name, "batch": task.batch or 1, "rounds": times.shape[1]}
    row |= {f"{name}, ms": value for name, value in (ms | {"floor": floor}).items()}
    row["ratio"] = min(ms["pytorch"], ms.get("pytorch, compiled", np.inf)) / ms["wideattn"]
    if chip := chip_of(jax.devices()[0].device_kind):
        row["share of peak FLOP/s"] = 1e3 * flops / ms["wideattn"] / chip.flops
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--reviews", help="IMDb's archive; without it that row is left out")
    parser.add_argument("--only", default="", help="only tasks whose names hold this")
    options = parser.parse_args()
    machine = {
        "device": hardware.here(),
        "software": f"{hardware.software()}, torch {torch.__version__}",
    }
    rows = []
    for task in TASKS:
        if options.only in task.name and (options.reviews or "reviews" not in task.name):
            rows.append(measure(task, options.reviews))
            pd.DataFrame(rows).round(3).assign(**machine).to_csv(options.out, index=False)
    print(pd.DataFrame(rows).round(2).to_string(index=False), *machine.values(), sep="\n")


if __name__ == "__main__":
    main()
