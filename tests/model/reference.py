"""The model in NumPy float64, an example and a head at a time, sharing no code with the package."""

import numpy as np


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def norm(x, w, name):
    z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
    return z * w[f"{name}.scale"] + w[f"{name}.bias"]


def dense(x, w, name):
    return x @ w[f"{name}.kernel"] + w[f"{name}.bias"]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def attend(a, z, w):
    """One head. `w` holds its own weights."""
    scores = z @ w["query"] @ (z @ w["key"]).T / np.sqrt(a.head_dim)
    if a.causal:
        scores[np.triu_indices(len(z), 1)] = -np.inf
    return softmax(scores) @ z @ w["value"]


def of_head(w, head):
    """Projections are stored as [heads, head_dim, width]."""
    own = {}
    for key, value in w.items():
        name = key.removeprefix("attention.")
        if name.endswith(("query", "key", "value")):
            own[name] = value[head].T
        elif name in ("output", "rows", "columns", "random_blocks"):
            own[name] = value[head]
        else:
            own[name] = value[:, head] if name in ("sorter", "rotations") else value
    return own


def encode(weights, a, tokens, attend):
    x = weights["embedding.tokens"][tokens[tokens > 0]]
    x = np.vstack([weights["embedding.cls"], x * (a.width**0.5 if a.scale_embeddings else 1)])
    for position, channel in np.ndindex(x.shape):
        angle = position / 10_000 ** (2 * (channel // 2) / a.width)
        x[position, channel] += np.cos(angle) if channel % 2 else np.sin(angle)
    for layer in range(a.layers):
        w = {k.removeprefix("blocks."): v[layer] for k, v in weights.items() if "blocks." in k}
        z = norm(x, w, "attention_norm")
        for head in range(a.heads):
            own = of_head(w, head)
            x = x + attend(a, z, own) @ own["output"]
        x = x + dense(gelu(dense(norm(x, w, "mlp_norm"), w, "mlp_in")), w, "mlp_out")
    x = norm(x, weights, "final_norm")
    return x[0] if a.pool == "cls" else x.mean(0)


def logits(weights, a, batch, attend=attend):
    weights = {name: np.asarray(value, np.float64) for name, value in weights.items()}
    rows = np.asarray(batch).reshape(len(batch) * a.inputs, -1)
    features = np.stack([encode(weights, a, row, attend) for row in rows]).reshape(len(batch), -1)
    for name in ("hidden", "narrow")[: a.inputs]:
        features = np.maximum(dense(features, weights, name), 0)
    return dense(features, weights, "logits")
