"""A pretrained language model's weights by our names, read a tensor at a time into their shards."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import ml_dtypes  # noqa: F401, since it teaches NumPy bfloat16
import numpy as np
import safetensors
from etils import epath

from wideattn.hf import hub
from wideattn.hf.language_config import LanguageConfig
from wideattn.hf.names import FAMILIES
from wideattn.model.weights import Weights, blueprint_of, is_stacked
from wideattn.store import storage
from wideattn.system.errors import UserError

_LLAMA = FAMILIES["llama"]
_TABLE, _HEAD = f"{_LLAMA.prefix}{_LLAMA.tokens}.weight", "lm_head.weight"
_OUTSIDE_LAYERS = {
    "embedding.tokens": _TABLE,
    "final_norm.scale": "model.norm.weight",
    "logits.kernel": _HEAD,
}
Index = tuple[slice, ...]


class LanguageWeights:
    """The files of a checkpoint, which are checked against its config.json when they are opened."""

    def __init__(self, config: LanguageConfig) -> None:
        self._config, self._files = config, hub.weight_files(config.source)
        variables = blueprint_of(config.architecture("float32")).variables
        self._shapes = {name: variable.shape for name, variable in variables.items()}
        self._homes: dict[str, epath.Path] = {}
        stored = {}
        for file in self._files:
            with _opened(file) as tensors:
                for name in tensors.keys():  # noqa: SIM118, since it is no dictionary
                    self._homes[name], part = file, tensors.get_slice(name)
                    stored[name] = tuple(part.get_shape()), part.get_dtype()
        self._check(stored)

    def sha256(self) -> str:
        named = (hub.file_of(self._config.source, name) for name in (hub.CONFIG, hub.TOKENISER))
        return hub.sha256([*named, *self._files])

    def placed(self, like: dict[str, Any]) -> Weights:
        """The weights, with the types and the shardings of these abstract arrays."""
        return {
            name: jax.make_array_from_callback(x.shape, x.sharding, self._reader(name, x.dtype))
            for name, x in like.items()
        }

    def layer(self, index: int) -> dict[str, np.ndarray]:
        """One layer's weights in float32, by their names in a block."""
        return {
            name.removeprefix("blocks."): self.of_layer(name, index).astype(np.float32, order="C")
            for name in filter(is_stacked, self._shapes)
        }

    def outside_layers(self, name: str) -> np.ndarray:
        return self._reader(name, np.float32)((slice(None),) * len(self._shapes[name]))

    def head(self) -> np.ndarray:
        """The [width, ids] matrix that gives the logits, tied or not."""
        name = _HEAD if "logits.kernel" in self._shapes else _TABLE
        return self._tensor(name).T.astype(np.float32)

    def _reader(self, name: str, dtype: Any) -> Callable[[Any], np.ndarray]:
        if name == "embedding.tokens":
            return lambda index: self._table(dtype, index)
        if is_stacked(name):
            return partial(stacked, partial(self.of_layer, name), self._shapes[name], dtype)
        return lambda index: self._tensor(_OUTSIDE_LAYERS[name]).T[index].astype(dtype, order="C")

    def _table(self, dtype: Any, index: Index) -> np.ndarray:
        """Row 0 is our padding."""
        rows, columns = index
        return np.pad(self._tensor(_TABLE)[:, columns], ((1, 0), (0, 0)))[rows].astype(dtype)

    def of_layer(self, name: str, layer: int) -> np.ndarray:
        tensor = self._tensor(_their_name(name, layer))
        return (tensor.T if _is_transposed(name) else tensor).reshape(self._shapes[name][1:])

    def _tensor(self, name: str) -> np.ndarray:
        with _opened(self._homes[name]) as tensors:
            tensor = tensors.get_tensor(name)
        if not np.isfinite(tensor).all():
            raise UserError(
                f"{self._homes[name]} holds NaN or infinity in {name}, as a diverged model does. "
                "Give another checkpoint."
            )
        return tensor

    def _check(self, stored: dict[str, tuple[tuple[int, ...], str]]) -> None:
        source, wanted = self._config.source, self._wanted()
        for name, shape in wanted.items():
            if name not in stored or stored[name][0] != shape:
                raise UserError(
                    f"The weights of {source} have no {name} of the shape {shape}, which its "
                    f"{hub.CONFIG} calls for. Both must be one model's."
                )
            if stored[name][1] not in ("F32", "F16", "BF16"):
                raise UserError(
                    f"{source} has {name} in {stored[name][1]}. Give a checkpoint that is not "
                    "quantised."
                )
        for name in sorted(stored.keys() - wanted.keys()):
            is_a_copy = name == _HEAD and np.array_equal(self._tensor(name), self._tensor(_TABLE))
            if not is_a_copy and not name.endswith("rotary_emb.inv_freq"):
                raise UserError(
                    f"The weights of {source} have {name}, for which its {hub.CONFIG} has no "
                    "place. Both must be one model's."
                )

    def _wanted(self) -> dict[str, tuple[int, ...]]:
        """Each tensor's name and shape. Their matrices are [outputs, inputs]."""
        wanted: dict[str, tuple[int, ...]] = {}
        for name, shape in self._shapes.items():
            if name == "embedding.tokens":
                wanted[_TABLE] = shape[0] - 1, shape[1]
            elif not is_stacked(name):
                wanted[_OUTSIDE_LAYERS[name]] = shape[::-1]
            else:
                is_vector = name.endswith(("scale", "bias"))
                own = (math.prod(shape[1:]),) if is_vector else (math.prod(shape[1:-1]), shape[-1])
                own = own[::-1] if _is_transposed(name) else own
                wanted |= {_their_name(name, layer): own for layer in range(shape[0])}
        return wanted


def stacked(
    of_layer: Callable[[int], np.ndarray], shape: tuple[int, ...], dtype: Any, index: Index
) -> np.ndarray:
    """A shard of a stacked weight, from one layer's whole weight at a time."""
    layers, *sizes = (range(n)[own] for n, own in zip(shape, index, strict=True))
    stack = np.empty((len(layers), *map(len, sizes)), dtype)
    for row, layer in zip(stack, layers, strict=True):
        row[...] = of_layer(layer)[index[1:]]
    return stack


def _their_name(name: str, layer: int) -> str:
    """Of a stacked weight, such as "blocks.attention.key_bias" or "blocks.mlp_in.kernel"."""
    part = name.removeprefix("blocks.").removeprefix("attention.").partition(".")[0]
    kind = "bias" if part.endswith("_bias") else "weight"
    return f"{_LLAMA.prefix}{_LLAMA.of_layer(layer, part.removesuffix('_bias'))}.{kind}"


def _is_transposed(name: str) -> bool:
    """Whether our matrix has its inputs first."""
    return name.endswith(("kernel", "output"))


def _opened(file: epath.Path) -> Any:
    if not storage.is_local(file):
        raise UserError(f"{file} is read a part at a time, so copy its folder to this machine.")
    try:
        return safetensors.safe_open(os.fspath(file), "numpy")
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(
            f"{file} is cut short or damaged ({error}). Copy or download it again."
        ) from None
