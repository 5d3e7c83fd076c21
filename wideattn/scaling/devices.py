"""What it takes of a device to write one token of one text: memory and time."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from wideattn.config.shapes import Proportions
from wideattn.profiling.chips import Cluster
from wideattn.scaling.recipes import key_heads
from wideattn.system.errors import UserError

HERE = "here"
_YARDSTICK = "h100"
# An assumption: a layer is about eight kernels, each of which takes over a microsecond to start.
_LAYER_MICROSECONDS = 10.0
_NEEDED, _EXAMPLE = (
    {"memory_gb", "bandwidth_gb_s", "tflops"},
    "memory_gb=8,bandwidth_gb_s=50,tflops=2",
)


class Device(NamedTuple):
    name: str
    memory: float
    """In bytes."""
    flops: float
    weight_seconds: float
    cache_seconds: float
    """The time to read one byte of each."""
    layer_seconds: float
    """What a layer costs however small it is."""
    source: str = "by formula"
    item_size: int = 2

    def serving(self, shapes: pd.DataFrame, usual: Proportions, context: int) -> pd.DataFrame:
        """The shapes with their cache, all their memory, and a token's time at a full cache."""
        entries = 2 * shapes.layers * key_heads(shapes.width, usual) * usual.head_dim * context
        weights, cache = self.item_size * shapes.parameters, self.item_size * entries
        reading = self.weight_seconds * weights + self.cache_seconds * cache
        products = 2 * (shapes.parameters + usual.queries_per_key * entries) / self.flops
        seconds = self.layer_seconds * shapes.layers + np.maximum(reading, products)
        return shapes.assign(
            cache_mb=cache / 1e6, memory_gb=(weights + cache) / 1e9, token_ms=1e3 * seconds
        )


def is_a_cluster(target: str | None) -> bool:
    return target is not None and target != HERE and "=" not in target


def named(target: str | None) -> Device:
    """Without a target, times are those of a yardstick, whose memory is no limit."""
    if target is None or target == HERE:
        return named(_YARDSTICK)._replace(memory=math.inf)
    if not is_a_cluster(target):
        return _described(target)
    try:
        chip, chips = Cluster.parse(target)
    except UserError as error:
        raise UserError(f"{error} Or give {HERE}, or describe a device: {_EXAMPLE}") from None
    # A token passes the layers in turn, so chips that share the layers add only memory.
    a_byte, a_layer = 1 / chip.bandwidth, _LAYER_MICROSECONDS / 1e6
    return Device(f"one {chip.name}", chips * chip.memory, chip.flops, a_byte, a_byte, a_layer)


def _described(text: str) -> Device:
    try:
        pairs = (part.split("=") for part in text.split(","))
        given = {name.strip().lower(): float(value) for name, value in pairs}
    except ValueError:
        given = {}
    layer = given.pop("layer_us", _LAYER_MICROSECONDS)
    if (
        given.keys() != _NEEDED
        or not all(0 < x < 1e6 for x in given.values())
        or not 0 <= layer < 1e6
    ):
        raise UserError(
            f'--target "{text}" does not describe a device. Give three positive numbers in the '
            f"units that their names say, as in {_EXAMPLE}. layer_us=20 adds the cost of a layer."
        )
    a_byte = 1e-9 / given["bandwidth_gb_s"]
    memory, flops = 1e9 * given["memory_gb"], 1e12 * given["tflops"]
    return Device("your device", memory, flops, a_byte, a_byte, layer / 1e6)
