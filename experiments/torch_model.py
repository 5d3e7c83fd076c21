"""The same models in PyTorch, written as one would to make them fast. For benchmarks only."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wideattn.model.architecture import Architecture
from wideattn.model.embedding import sinusoids


class Block(nn.Module):
    def __init__(self, a: Architecture) -> None:
        super().__init__()
        self.a, inner = a, a.heads * a.head_dim
        self.attention_norm, self.mlp_norm = (nn.LayerNorm(a.width, 1e-6) for _ in range(2))
        self.qkv, self.output = (
            nn.Linear(a.width, 3 * inner, False),
            nn.Linear(inner, a.width, False),
        )
        self.mlp_in, self.mlp_out = nn.Linear(a.width, a.mlp_dim), nn.Linear(a.mlp_dim, a.width)
        self.drop = nn.Dropout(a.dropout)

    def forward(self, x: Tensor, one_row: bool) -> Tensor:
        z, rate = self.attention_norm(x), self.a.attention_dropout * self.training
        if one_row:
            wq, wk, wv = self.qkv.weight.view(3, self.a.heads, self.a.head_dim, -1)
            q = torch.einsum("be,hde->bhd", z[:, 0], wq) * self.a.head_dim**-0.5
            weights = F.dropout((torch.einsum("bhd,hde->bhe", q, wk) @ z.mT).softmax(-1), rate)
            x, heads = x[:, :1], torch.einsum("bhe,hde->bhd", weights @ z, wv)[:, None]
        else:
            q, k, v = self.qkv(z).unflatten(-1, (3, self.a.heads, -1)).permute(2, 0, 3, 1, 4)
            heads = F.scaled_dot_product_attention(q, k, v, dropout_p=rate).transpose(1, 2)
        return self.after_attention(x, heads)

    def decode(self, x: Tensor, keys: Tensor, values: Tensor, start: int) -> Tensor:
        """A prompt from position 0, or one later token. It fills in the cache."""
        qkv, end = self.qkv(self.attention_norm(x)), start + x.shape[1]
        q, k, v = qkv.unflatten(-1, (3, self.a.heads, -1)).permute(2, 0, 3, 1, 4)
        keys[:, :, start:end], values[:, :, start:end] = k, v
        seen = keys[:, :, :end], values[:, :, :end]
        heads = F.scaled_dot_product_attention(q, *seen, is_causal=start == 0)
        return self.after_attention(x, heads.transpose(1, 2))

    def after_attention(self, x: Tensor, heads: Tensor) -> Tensor:
        x = x + self.drop(self.output(heads.flatten(2)))
        hidden = F.gelu(self.mlp_in(self.mlp_norm(x)), approximate="tanh")
        return x + self.drop(self.mlp_out(self.drop(hidden)))


class Classifier(nn.Module):
    """It takes no padding, and so needs no mask: the fastest case of PyTorch's kernels."""

    def __init__(self, a: Architecture, weights: dict[str, Any], one_row: bool) -> None:
        super().__init__()
        self.one_row = one_row
        self.embedding, self.drop = nn.Embedding(a.vocabulary + 1, a.width), nn.Dropout(a.dropout)
        self.positions = nn.Buffer(torch.tensor(sinusoids(a.longest, a.width)), persistent=False)
        self.blocks = nn.ModuleList(Block(a) for _ in range(a.layers))
        self.final_norm = nn.LayerNorm(a.width, 1e-6)
        self.hidden = nn.Linear(a.width, a.classifier_dim)
        self.logits = nn.Linear(a.classifier_dim, a.classes)
        self.load_state_dict({name: torch.tensor(x) for name, x in _renamed(weights, a).items()})

    def forward(self, tokens: Tensor) -> Tensor:
        ids = F.pad(tokens, (1, 0), value=self.embedding.num_embeddings - 1)
        x = self.drop(self.embedding(ids) + self.positions[: ids.shape[1]])
        for block in self.blocks:
            x = block(x, self.one_row and block is self.blocks[-1])
        return self.logits(self.hidden(self.final_norm(x[:, 0])).relu())


class Decoder(nn.Module):
    """A language model of one example, with a cache that is allocated once."""

    def __init__(self, a: Architecture, weights: dict[str, Any]) -> None:
        super().__init__()
        self.embedding = nn.Embedding(a.vocabulary, a.width)
        self.positions = nn.Buffer(torch.tensor(sinusoids(a.length, a.width)), persistent=False)
        self.blocks = nn.ModuleList(Block(a) for _ in range(a.layers))
        self.final_norm, self.logits = nn.LayerNorm(a.width, 1e-6), nn.Linear(a.width, a.classes)
        self.load_state_dict({name: torch.tensor(x) for name, x in _renamed(weights, a).items()})
        self.caches = [tuple(torch.zeros(2, 1, a.heads, a.length, a.head_dim)) for _ in self.blocks]

    def forward(self, tokens: Tensor, start: int) -> Tensor:
        """The likeliest next token."""
        x = self.embedding(tokens) + self.positions[start : start + tokens.shape[1]]
        for block, cache in zip(self.blocks, self.caches, strict=True):
            x = block.decode(x, *cache, start)
        return 1 + self.logits(self.final_norm(x[:, -1:])).argmax(-1)


def _renamed(weights: dict[str, Any], a: Architecture) -> dict[str, np.ndarray]:
    w = {name: np.asarray(x) for name, x in weights.items()}
    qkv = [w.pop(f"blocks.attention.{name}") for name in ("query", "key", "value")]
    w["blocks.qkv.weight"] = np.concatenate(qkv, 1).reshape(a.layers, -1, a.width)
    w["blocks.output.kernel"] = w.pop("blocks.attention.output").reshape(a.layers, -1, a.width)
    rows = [w.pop(name) for name in ("embedding.tokens", "embedding.cls") if name in w]
    w["embedding.weight"] = np.vstack(rows)
    renamed = {}
    for name, x in w.items():
        x = x.mT if name.endswith("kernel") else x
        name = name.replace("kernel", "weight").replace("scale", "weight")
        if name.startswith("blocks."):
            renamed |= {name.replace(".", f".{layer}.", 1): x[layer] for layer in range(a.layers)}
        else:
            renamed[name] = x
    return renamed
