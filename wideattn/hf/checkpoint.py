"""A BERT, DistilBERT or RoBERTa checkpoint: its sizes, and its weights under one set of names."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import safetensors

from wideattn.config.shapes import Shape
from wideattn.hf import hub
from wideattn.hf.names import FAMILIES
from wideattn.system.errors import UserError

Arrays = dict[str, np.ndarray]
_TYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
_AGAIN = "Copy or download it again."
_MOST_SPARE_ROWS = 0.04  # tables are padded to round sizes, but by no more than this share


class TableLayout(NamedTuple):
    """What a checkpoint's tokeniser says of its embeddings."""

    rows: int
    cls: int
    padding: int
    """Its row changes places with row 0, since that is our padding."""
    has_segments: bool


@dataclass(frozen=True)
class Checkpoint:
    source: str
    kind: str
    shape: Shape
    width: int
    mlp_dim: int
    positions: int
    norm_eps: float

    def settings(self) -> dict[str, Any]:
        """The settings of [model] that the weights were trained with."""
        return {
            "width": self.width,
            "head_dim": self.width // self.shape.heads,
            "queries_per_key": 1,
            "mlp_dim": self.mlp_dim,
            "norm_eps": self.norm_eps,
            "block": "post-ln",
            "attention": "softmax",
            "positions": "learned",
            "causal": False,
            "scale_embeddings": False,
            "parameterisation": "standard",
        }

    def sha256(self) -> str:
        """The hash of its three files, one after another."""
        files = (hub.file_of(self.source, name) for name in (hub.CONFIG, hub.WEIGHTS))
        return hub.sha256([*files, hub.tokeniser_file(self.source)])

    def weights(self, table: TableLayout) -> tuple[Arrays, list[Arrays]]:
        """The embedding's, and each layer's, such as "query.weight". Matrices are [out, in]."""
        family, stored, width = FAMILIES[self.kind], self._stored(), self.width

        def taken(name: str, *shape: int, spare_rows: bool = False) -> np.ndarray:
            found = stored.get(name)
            if found is not None and spare_rows:
                if shape[0] < (1 - _MOST_SPARE_ROWS) * len(found):
                    raise UserError(
                        f"The tokeniser of {self.source} has {shape[0]:,} tokens, and its "
                        f"weights are for {len(found):,}. Both must be one model's."
                    )
                found = found[: shape[0]]
            if found is None or found.shape != shape:
                raise UserError(
                    f"{hub.WEIGHTS} of {self.source} has no {name} of the shape {shape}, which "
                    f"its {hub.CONFIG} and {hub.TOKENISER} call for. All three must be one model's."
                )
            return found.astype(np.float32, copy=False)

        tokens = taken(f"{family.tokens}.weight", table.rows, width, spare_rows=True)
        order, reserved = np.arange(table.rows), family.reserved_positions
        order[[0, table.padding]] = table.padding, 0
        positions = taken("embeddings.position_embeddings.weight", reserved + self.positions, width)
        embedding = {
            "tokens": tokens[order],
            "cls": tokens[table.cls].copy(),
            "positions": positions[reserved:],
            "norm.weight": taken("embeddings.LayerNorm.weight", width),
            "norm.bias": taken("embeddings.LayerNorm.bias", width),
        }
        # DistilBERT has no token types, and a few BERTs have only one.
        types = stored.get("embeddings.token_type_embeddings.weight", np.zeros((1, width)))
        second = min(len(types) - 1, 1) if table.has_segments else 0
        embedding["segments"] = types[[0, second]].astype(np.float32)

        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(family.parts, (width, width))
        shapes |= {"mlp_in": (self.mlp_dim, width), "mlp_out": (width, self.mlp_dim)}
        shapes |= {"attention_norm": (width,), "mlp_norm": (width,)}
        layers: list[Arrays] = [{} for _ in range(self.shape.layers)]
        for index, layer in enumerate(layers):
            for part, shape in shapes.items():
                name = family.of_layer(index, part)
                layer[f"{part}.weight"] = taken(f"{name}.weight", *shape)
                layer[f"{part}.bias"] = taken(f"{name}.bias", shape[0])
        return embedding, layers

    def _stored(self) -> Arrays:
        file = hub.file_of(self.source, hub.WEIGHTS)
        try:
            tensors = safetensors.deserialize(file.read_bytes())
        except (safetensors.SafetensorError, OSError) as error:
            raise UserError(f"{file} is cut short or damaged ({error}). {_AGAIN}") from None
        found = {}
        for name, tensor in tensors:
            if tensor["dtype"] in _TYPES:
                # A model with a head has a prefix, and the first BERTs name a norm's parts so.
                name = name.removeprefix(FAMILIES[self.kind].prefix)
                name = name.replace(".gamma", ".weight").replace(".beta", ".bias")
                values = np.frombuffer(tensor["data"], _TYPES[tensor["dtype"]])
                if not np.isfinite(values).all():
                    raise UserError(
                        f"{file} holds NaN or infinity in {name}, as a diverged model does. "
                        "Give another checkpoint."
                    )
                found[name] = values.reshape(tensor["shape"])
        return found


def read(source: str) -> Checkpoint:
    """The checkpoint's sizes, from its config.json alone."""
    file = hub.file_of(source, hub.CONFIG)
    try:
        config = dict(json.loads(file.read_bytes()))
        kind = config.get("model_type")
        if kind not in FAMILIES or FAMILIES[kind].causal:
            raise _unsupported(source, f"has the architecture {kind!r}")
        family = FAMILIES[kind]
        layers, heads, width, mlp_dim = (int(config[name]) for name in family.sizes)
        positions = int(config["max_position_embeddings"]) - family.reserved_positions
    except UserError:
        raise
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise UserError(f"{file} is damaged ({error!r}). {_AGAIN}") from None
    usual = {family.activation: "gelu", "position_embedding_type": "absolute", "is_decoder": False}
    if family.reserved_positions:  # RoBERTa counts its positions from one past this id
        usual["pad_token_id"] = family.reserved_positions - 1
    for name, value in usual.items():
        if config.get(name, value) != value:
            raise _unsupported(source, f"has {name} = {config[name]!r}, and not {value!r}")
    norm_eps = float(config.get("layer_norm_eps", 1e-12))
    return Checkpoint(source, kind, Shape(layers, heads), width, mlp_dim, positions, norm_eps)


def _unsupported(source: str, fault: str) -> UserError:
    return UserError(
        f"{source.partition('@')[0]} {fault}. model.pretrained takes a BERT, DistilBERT, "
        f'RoBERTa or XLM-RoBERTa encoder, such as "{hub.EXAMPLE}", and for the task corpus a '
        "Llama, Mistral, Qwen2 or Qwen3."
    )
