"""What a compiled program moves: its collectives, and on a GPU each kernel's bytes and products.

A kernel reads its operands and writes its results once, with no credit for the chip's cache.
"""

import math
import re
from collections import Counter
from typing import NamedTuple

from wideattn.profiling import hlo
from wideattn.profiling.chips import Chip

COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")
_NO_KERNEL = (
    *("parameter", "constant", "bitcast", "tuple", "get-tuple-element", "opt-barrier"),
    *("partition-id", "replica-id", "after-all", "add-dependency", "async-done", "copy-done"),
    *COLLECTIVES,
)
_READS_A_PART = ("slice", "dynamic-slice", "gather")


class Traffic(NamedTuple):
    """The collectives in one call of a program."""

    collectives: Counter[str]
    size: int
    """Bytes that they leave on one device. What crosses the wires depends on the algorithm."""

    def __str__(self) -> str:
        return ", ".join(f"{count} {kind}" for kind, count in sorted(self.collectives.items()))


def traffic_of(text: str, only_in_loops: bool = False) -> Traffic:
    counts: Counter[str] = Counter()
    size, seen = 0, set()
    for instruction, times, loop in hlo.Program(text).executed(within_fusions=True):
        # An asynchronous pair is counted at its end, whose result is the payload alone.
        kind = instruction.opcode.removesuffix("-done")
        if kind not in COLLECTIVES or (only_in_loops and not loop):
            continue
        # A TPU spreads one collective over several fusions, each of which repeats it.
        chain = instruction.attribute("chain_id")
        if not chain or (loop, chain) not in seen:
            counts[kind] += times
            size += times * instruction.size
        seen.add((loop, chain))
    return Traffic(counts, size)


class Kernel(NamedTuple):
    instruction: hlo.Instruction
    times: int
    bytes_moved: int
    flops: float

    def least_seconds(self, chip: Chip) -> float:
        return max(self.bytes_moved / chip.bandwidth, self.flops / chip.flops)


class Roofline(NamedTuple):
    """The sums over one call of a program, on one chip. Collectives are left out."""

    bytes_moved: int
    kernels: int
    least_seconds: float


def roofline(text: str, chip: Chip) -> Roofline:
    each = kernels(text)
    return Roofline(
        sum(kernel.times * kernel.bytes_moved for kernel in each),
        sum(kernel.times for kernel in each),
        sum(kernel.times * kernel.least_seconds(chip) for kernel in each),
    )


def kernels(text: str) -> list[Kernel]:
    program = hlo.Program(text)
    return [
        Kernel(one, times, _bytes_moved(one, program), _flops(one, program))
        for one, times, _ in program.executed(within_fusions=False)
        if not one.opcode.startswith(_NO_KERNEL)
    ]


def _bytes_moved(kernel: hlo.Instruction, program: hlo.Program) -> int:
    if kernel.opcode == "fusion":
        return _bytes_of_fusion(program.computations[kernel.attribute("calls") or ""])
    operands = [program.instructions[name] for name in kernel.operands if name]
    results = kernel.results
    if kernel.opcode == "custom-call" and len(results) > 1:
        results = results[:-1]  # the library's scratch space
    return sum(one.size for one in operands) + sum(array.size for array in results)


def _bytes_of_fusion(fused: hlo.Computation) -> int:
    """A slice counts at its own size, and so does an update in place."""

    def users(one: hlo.Instruction) -> list[hlo.Instruction]:
        return [user for user in fused.values() if one.name in user.operands]

    def read(one: hlo.Instruction) -> int:
        total = 0
        for user in users(one):
            is_source = user.operands[0] == one.name
            if user.opcode == "bitcast":
                total += read(user)
            elif is_source and user.opcode in _READS_A_PART:
                total += user.size
            elif not (is_source and user.opcode == "dynamic-update-slice"):
                total += one.size
        return min(total, one.size)

    def written(one: hlo.Instruction) -> int:
        if one.opcode in ("tuple", "bitcast"):
            return sum(written(fused[name]) for name in one.operands)
        return fused[one.operands[1]].size if one.opcode == "dynamic-update-slice" else one.size

    *_, root = fused.values()
    return sum(read(one) for one in fused.values() if one.opcode == "parameter") + written(root)


def _flops(kernel: hlo.Instruction, program: hlo.Program) -> float:
    """The FLOPs of the products in cuBLAS and in cuDNN's attention, at full length."""
    library = kernel.attribute("custom_call_target") or ""
    if not library.startswith(("__cublas", "__cudnn$fmha")):
        return 0
    first = program.instructions[kernel.operands[0]].results[0].shape
    if library.startswith("__cublas"):
        summed = re.findall(r'"lhs_contracting_dimensions":\[([^]]*)', kernel.attributes)[0]
        depth = math.prod(first[int(axis)] for axis in re.findall(r"\d+", summed))
        return 2 * depth * math.prod(kernel.results[0].shape)
    keys = program.instructions[kernel.operands[1]].results[0].shape[1]
    products = 5 if library.endswith("Backward") else 2  # the gradient computes the scores again
    flops = 2 * products * math.prod(first) * keys
    return flops / 2 if "CAUSAL" in kernel.attributes else flops
