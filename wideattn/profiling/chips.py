"""Accelerators' published peaks, and the slices and machines made of them."""

import re
from typing import NamedTuple

from wideattn.parallel.sizes import Machine
from wideattn.system.errors import UserError

_GIB, _MIB = 2**30, 2**20
_GPU_SHARE = 0.75  # of a GPU's memory, which is all that JAX takes by default
MOST_ON_ONE_HOST = 8


class Gpu(NamedTuple):
    """What the compiler must know of a generation of NVIDIA's chips."""

    capability: int
    features: str
    cores: int
    fpus_per_core: int
    clock_ghz: float
    shared_memory: int
    """Bytes a core."""
    l2_cache: int


_AMPERE = Gpu(8, "NONE", 108, 64, 1.41, 164 * 2**10, 40 * 2**20)
_HOPPER = Gpu(9, "ACCELERATED_FEATURES", 132, 128, 1.98, 228 * 2**10, 50 * 2**20)


class Chip(NamedTuple):
    name: str
    kinds: tuple[str, ...]
    """JAX's `device_kind`, matched whole: "TPU v5" is a prefix of "TPU v5 lite"."""
    flops: float
    """A second, dense, in bfloat16."""
    memory: float
    bandwidth: float
    """Bytes a second, from its memory."""
    counted_as: int = 1
    """The N of v4-N and v5p-N counts cores, two a chip."""
    gpu: Gpu | None = None
    tile: int = 128
    """The side of the blocks in which it multiplies matrices."""

    @property
    def platform(self) -> str:
        return "gpu" if self.gpu else "tpu"

    @property
    def usable_memory(self) -> float:
        return _GPU_SHARE * self.memory if self.gpu else self.memory


# The makers write GB for memory that is counted in GiB. A GPU's is what nvidia-smi reports.
CHIPS = {
    chip.name: chip
    for chip in (
        Chip("v4", ("TPU v4",), 275e12, 32 * _GIB, 1200e9, 2),
        Chip("v5e", ("TPU v5 lite", "TPU v5e"), 197e12, 16 * _GIB, 819e9),
        Chip("v5p", ("TPU v5", "TPU v5p"), 459e12, 95 * _GIB, 2765e9, 2),
        Chip("v6e", ("TPU v6 lite", "TPU v6e"), 918e12, 32 * _GIB, 1638e9, tile=256),
        Chip("a100", ("NVIDIA A100-SXM4-40GB",), 312e12, 40 * _GIB, 1555e9, gpu=_AMPERE, tile=64),
        Chip(
            "a100-80gb", ("NVIDIA A100-SXM4-80GB",), 312e12, 80 * _GIB, 2039e9, gpu=_AMPERE, tile=64
        ),
        Chip(
            "h100", ("NVIDIA H100 80GB HBM3",), 989e12, 81_559 * _MIB, 3350e9, gpu=_HOPPER, tile=64
        ),
        Chip("h200", ("NVIDIA H200",), 989e12, 143_771 * _MIB, 4800e9, gpu=_HOPPER, tile=64),
    )
}

_FLAT = {1: "1x1", 4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_SOLID = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4", 64: "4x4x4", 128: "4x4x8", 256: "4x8x8"}
_TOPOLOGIES = {"v4": _SOLID, "v5e": _FLAT, "v5p": _SOLID, "v6e": _FLAT}


class Cluster(NamedTuple):
    chip: Chip
    chips: int

    @classmethod
    def parse(cls, text: str) -> "Cluster":
        plain = text.strip().lower().replace("v5litepod", "v5e")
        match = re.fullmatch(r"(.*?)(?:-([1-9]\d{0,3}))?", plain)
        if not match or match[1] not in CHIPS:
            raise UserError(
                f'Unknown --target "{text}". Give a chip ({", ".join(CHIPS)}) and a count, '
                "such as v5e-16 or h100-8."
            )
        chip, count = CHIPS[match[1]], int(match[2] or 1)
        slices = [chips * chip.counted_as for chips in _TOPOLOGIES.get(chip.name, ())]
        if slices and count not in slices:
            names = ", ".join(f"{chip.name}-{size}" for size in slices)
            raise UserError(f'--target "{text}" is not a slice that can be planned: {names}.')
        return cls(chip, count // chip.counted_as)

    @property
    def machine(self) -> Machine:
        is_pod = bool(self.topology) and self.chips > MOST_ON_ONE_HOST
        return Machine(self.chip.platform, self.chips, is_pod, self.chip.kinds[0])

    @property
    def topology(self) -> str | None:
        """The topology of a TPU slice."""
        return _TOPOLOGIES.get(self.chip.name, {}).get(self.chips)


def chip_of(device_kind: str) -> Chip | None:
    return next((chip for chip in CHIPS.values() if device_kind in chip.kinds), None)
