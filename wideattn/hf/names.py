"""The one table of what other projects call things, by which checkpoints are read and written."""

from typing import NamedTuple

_USUAL_SIZES = ("num_hidden_layers", "num_attention_heads", "hidden_size", "intermediate_size")


class Family(NamedTuple):
    prefix: str
    """Of all weights but the head's, in a model that has one."""
    layer: str
    parts: dict[str, str]
    """Within a layer, by our names."""
    tokens: str = "embeddings.word_embeddings"
    sizes: tuple[str, str, str, str] = _USUAL_SIZES
    """In config.json: layers, heads, the width and the MLP's size."""
    activation: str = "hidden_act"
    reserved_positions: int = 0
    """The first rows of the table of positions, which no token has."""
    causal: bool = False

    def of_layer(self, index: int, part: str) -> str:
        return f"{self.layer}.{index}.{self.parts[part]}"


_PARTS = {  # ours: BERT's, DistilBERT's and Llama's
    "query": ("attention.self.query", "attention.q_lin", "self_attn.q_proj"),
    "key": ("attention.self.key", "attention.k_lin", "self_attn.k_proj"),
    "value": ("attention.self.value", "attention.v_lin", "self_attn.v_proj"),
    "output": ("attention.output.dense", "attention.out_lin", "self_attn.o_proj"),
    "query_norm": (None, None, "self_attn.q_norm"),
    "key_norm": (None, None, "self_attn.k_norm"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm", "input_layernorm"),
    "mlp_gate": (None, None, "mlp.gate_proj"),
    "mlp_in": ("intermediate.dense", "ffn.lin1", "mlp.up_proj"),
    "mlp_out": ("output.dense", "ffn.lin2", "mlp.down_proj"),
    "mlp_norm": ("output.LayerNorm", "output_layer_norm", "post_attention_layernorm"),
}


def _parts(column: int) -> dict[str, str]:
    return {ours: name for ours, theirs in _PARTS.items() if (name := theirs[column])}


_ROBERTA = Family("roberta.", "encoder.layer", _parts(0), reserved_positions=2)
_LLAMA = Family("model.", "layers", _parts(2), "embed_tokens", causal=True)
FAMILIES = {
    "bert": Family("bert.", "encoder.layer", _parts(0)),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": Family(
        "distilbert.",
        "transformer.layer",
        _parts(1),
        sizes=("n_layers", "n_heads", "dim", "hidden_dim"),
        activation="activation",
    ),
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), _LLAMA),
}

ROTARY = {  # for each scaling: our settings, and their names in config.json
    "linear": {"factor": "factor"},
    "llama3": {
        "factor": "factor",
        "original_length": "original_max_position_embeddings",
        "slow_turns": "low_freq_factor",
        "fast_turns": "high_freq_factor",
    },
    "yarn": {
        "factor": "factor",
        "original_length": "original_max_position_embeddings",
        "slow_turns": "beta_slow",
        "fast_turns": "beta_fast",
    },
}
