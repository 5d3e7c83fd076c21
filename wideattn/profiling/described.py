"""Devices that are not here, described to their compiler: they take programs, and run none."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

from wideattn.profiling.chips import MOST_ON_ONE_HOST, Chip, Cluster

_CUDNN = (9, 10)
_GPU = """
platform_name: "CUDA"
device_description_str: "{chip.kinds[0]}"
dnn_version_info {{ major: {cudnn[0]} minor: {cudnn[1]} }}
runtime_version {{ major: 12 minor: 8 }}
gpu_device_info {{
  cuda_compute_capability {{ major: {gpu.capability} feature_extension: {gpu.features} }}
  device_memory_size: {chip.memory:.0f}
  memory_bandwidth: {chip.bandwidth:.0f}
  l2_cache_size: {gpu.l2_cache}
  clock_rate_ghz: {gpu.clock_ghz}
  core_count: {gpu.cores}
  fpus_per_core: {gpu.fpus_per_core}
  shared_memory_per_core: {gpu.shared_memory}
  shared_memory_per_block_optin: {shared_memory_per_block}
  shared_memory_per_block: 49152
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  threads_per_warp: 32
  threads_per_core_limit: 2048
  threads_per_block_limit: 1024
  thread_dim_limit_x: 1024
  thread_dim_limit_y: 1024
  thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}}
"""


def devices(target: Cluster) -> list[Any] | None:
    """The target's devices, or None if the extra with its compiler is not installed."""
    if target.chip.gpu:
        return _gpus(target) if importlib.util.find_spec("jax_cuda12_plugin") else None
    return _tpus(target) if importlib.util.find_spec("libtpu") else None


def compiler_options(chip: Chip) -> dict[str, Any]:
    """What XLA needs beside a run's own options, to compile for a chip that it cannot try."""
    # XLA chooses the tiles of its own matrix kernels by timing them. cuBLAS needs no choice.
    return {"xla_gpu_enable_triton_gemm": False} if chip.gpu else {}


def _gpus(target: Cluster) -> list[Any]:
    gpu = target.chip.gpu
    assert gpu
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # a cuDNN call cannot be saved here
    description = _GPU.format(
        chip=target.chip, gpu=gpu, cudnn=_CUDNN, shared_memory_per_block=gpu.shared_memory - 1024
    )
    on_a_host = min(target.chips, MOST_ON_ONE_HOST)
    hosts = -(-target.chips // on_a_host)
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=description, topology=f"1x{hosts}x{on_a_host}"
    )
    return topology.devices[: target.chips]


def _tpus(target: Cluster) -> list[Any]:
    chip = target.chip
    kind = f"{chip.name.replace('v5e', 'v5litepod')}-{target.chips * chip.counted_as}"
    # Told all this, the library asks no metadata service.
    os.environ.update(
        TPU_SKIP_MDS_QUERY="1",
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_WORKER_ID="0",
        TPU_ACCELERATOR_TYPE=kind,
        ALLOW_MULTIPLE_LIBTPU_LOAD="1",  # its lock guards chips, and compiling takes none
    )
    jax.config.update("jax_platforms", "cpu")
    options: dict[str, Any] = {"chip_config_name": "megacore"} if chip.counted_as == 2 else {}
    if target.chips == 1:
        options["chips_per_host_bounds"] = (1, 1, 1)
    name = f"{chip.name.replace('v5p', 'v5')}:{target.topology}"
    return topologies.get_topology_desc(name, "tpu", **options).devices


@contextmanager
def cudnn_assumed() -> Iterator[None]:
    """A block within which cuDNN's attention can be traced without a GPU.

    JAX asks the default backend for its cuDNN and its chip, and has no public way to be told.
    """
    module = "jax._src.cudnn.fused_attention_stablehlo"
    version = 10_000 * _CUDNN[0] + 100 * _CUDNN[1]
    with (
        mock.patch(f"{module}.check_cudnn_version", return_value=version),
        mock.patch(f"{module}.check_compute_capability", return_value=True),
    ):
        yield
