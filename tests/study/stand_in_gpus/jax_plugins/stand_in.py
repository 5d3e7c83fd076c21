"""A backend named "cuda" that computes on the CPU. $GPU_LOG gets a line for each start of it."""

import os
from pathlib import Path

import jax
from jax._src import hardware_utils, xla_bridge


def client():
    visible = os.environ["CUDA_VISIBLE_DEVICES"]
    with Path(os.environ["GPU_LOG"]).open("a") as log:
        log.write(f"{os.getpid()} {visible}\n")
    return xla_bridge.xla_client.make_cpu_client(num_devices=len(visible.split(",")))


def initialize():
    if jax.config.jax_platforms != "cpu":
        hardware_utils.has_visible_nvidia_gpu = lambda: True
        xla_bridge.register_backend_factory("cuda", client, priority=400, fail_quietly=False)
