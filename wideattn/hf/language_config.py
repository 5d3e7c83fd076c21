"""What the config.json of a Llama, Mistral, Qwen2 or Qwen3 says, in our settings."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from wideattn.config.shapes import Shape
from wideattn.hf import hub
from wideattn.hf.names import FAMILIES, ROTARY
from wideattn.model.architecture import Architecture
from wideattn.model.settings.definition import Rotary
from wideattn.store import storage
from wideattn.system.errors import UserError

EXAMPLE = "HuggingFaceTB/SmolLM2-135M"
Config = dict[str, Any]
# Any other value of these would be another function than ours.
_NEEDED = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "partial_rotary_factor": 1,
    "rope_interleaved": False,
    "is_causal": True,
    "attn_logit_softcapping": None,
    "final_logit_softcapping": None,
    "quantization_config": None,
    "auto_map": None,
}
_NEEDED_OF_ROTARY = {
    "partial_rotary_factor": 1,
    "truncate": True,
    **dict.fromkeys(("attention_factor", "mscale", "mscale_all_dim")),
}
# What transformers takes where a file says nothing.
_DEFAULTS: dict[str, Config] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 2**17, "num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": {"max_position_embeddings": 2**15, "num_key_value_heads": 32, "sliding_window": 4096},
}
_DEFAULTS["qwen3"] = _DEFAULTS["qwen2"] | {"head_dim": 128}


@dataclass(frozen=True)
class LanguageConfig:
    source: str
    shape: Shape
    settings: dict[str, Any]
    """Those of [model] that the weights were trained with."""
    ids: int
    """Rows of its table, which may be more than its tokeniser has."""
    positions: int
    """The longest text on which it is the function that we compute."""
    limit: str
    """The key of config.json that says so."""
    start: int | None
    """The id that stands before a document."""

    def architecture(self, dtype: str) -> Architecture:
        sizes = {"vocabulary": self.ids + 1, "classes": self.ids, "length": self.positions}
        sizes |= self.shape._asdict()
        return Architecture.model_validate(self.settings | sizes | {"dtype": dtype})


def is_language_model(source: str) -> bool:
    kind = _config_of(source).get("model_type")
    return kind in tuple(_DEFAULTS)


def read(source: str) -> LanguageConfig:
    """`source` is a folder, or a name on the hub with any "@revision"."""
    config = _config_of(source)
    if not is_language_model(source):
        raise _refused(source, "model_type", config.get("model_type"))
    try:
        found = _understood(source, _DEFAULTS[config["model_type"]] | config)
        found.architecture("float32")
    except UserError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        fault = " ".join([*map(str, first["loc"]), first["msg"]])
        raise UserError(f"{hub.CONFIG} of {source} has sizes that cannot be: {fault}.") from None
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{hub.CONFIG} of {source} is damaged ({error!r}).") from None
    return found


def _config_of(source: str) -> Config:
    config = storage.read_json(file := hub.file_of(source, hub.CONFIG))
    if not isinstance(config, dict):
        raise UserError(f"{file} is damaged: it is not a JSON object.")
    return config


def _understood(source: str, config: Config) -> LanguageConfig:
    kind = config["model_type"]
    _check(source, config, _NEEDED)
    layers, heads, width, mlp_dim = (int(config[name]) for name in FAMILIES[kind].sizes)
    if heads % (key_heads := config.get("num_key_value_heads") or heads):
        raise _refused(source, "num_key_value_heads", key_heads)
    settings = {
        "width": width,
        "head_dim": config.get("head_dim") or width // heads,
        "queries_per_key": heads // key_heads,
        "mlp_dim": mlp_dim,
        "norm_eps": config.get("rms_norm_eps", 1e-6),
        "qk_norm": kind == "qwen3",
        "qkv_bias": kind == "qwen2",
        "tie_embeddings": bool(config.get("tie_word_embeddings")),
        "embedding_std": width**-0.5,  # at which tied logits have no multiplier
        "rotary": _rotary(source, config).model_dump(),
        "block": "llama",
        "attention": "softmax",
        "positions": "rotary",
        "causal": True,
        "pool": "none",
        "scale_embeddings": False,
        "parameterisation": "standard",
    }
    limit = "max_position_embeddings"
    if _slides(source, config) and config["sliding_window"] < config[limit]:
        limit = "sliding_window"  # within which every position still attends to all before it
    shape, start = Shape(layers, heads).checked(), config.get("bos_token_id")
    return LanguageConfig(
        source, shape, settings, int(config["vocab_size"]), int(config[limit]), limit, start
    )


def _slides(source: str, config: Config) -> bool:
    types = set(config.get("layer_types") or ())
    if others := types - {"full_attention", "sliding_attention"}:
        raise _refused(source, "layer_types", sorted(others))
    if not config.get("sliding_window"):
        return False
    if config["model_type"] == "mistral" or "sliding_attention" in types:
        return True
    above = config["num_hidden_layers"] > config.get("max_window_layers", 28)
    return bool(config.get("use_sliding_window")) and not types and above


def _rotary(source: str, config: Config) -> Rotary:
    """Transformers 4 has rope_theta and rope_scaling, and 5 has rope_parameters."""
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    given = {name: value for name, value in (config.get(key) or {}).items() if value is not None}
    _check(source, given, _NEEDED_OF_ROTARY, f"{key}.")
    base: Any = given.get("rope_theta", config.get("rope_theta", 10_000))
    scaling = given.get("rope_type", given.get("type", "default"))
    if scaling == "default":
        return Rotary(base=base)
    if scaling not in ROTARY:
        raise _refused(source, f"{key}.rope_type", scaling)
    usual = {"beta_slow": 1, "beta_fast": 32}
    usual["original_max_position_embeddings"] = config["max_position_embeddings"]
    own = {ours: (usual | given)[theirs] for ours, theirs in ROTARY[scaling].items()}
    return Rotary(base=base, scaling=scaling, **own)


def _check(source: str, given: Config, needed: Config, within: str = "") -> None:
    for name, value in needed.items():
        if given.get(name) not in (value, None):
            raise _refused(source, within + name, given[name])


def _refused(source: str, key: str, value: Any) -> UserError:
    return UserError(
        f"{source.partition('@')[0]} has {key} = {repr(value)[:80]} in its {hub.CONFIG}, which "
        "wideattn does not compute. A pretrained language model must be a plain Llama, Mistral, "
        f'Qwen2 or Qwen3, such as "{EXAMPLE}".'
    )
