"""The model in NumPy float64, an example and a head at a time, sharing no code with the package."""

import numpy as np


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def norm(x, w, name):
    if f"{name}.bias" not in w:
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * w[f"{name}.scale"]
    z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
    return z * w[f"{name}.scale"] + w[f"{name}.bias"]


def dense(x, w, name):
    return x @ w[f"{name}.kernel"] + w.get(f"{name}.bias", 0)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def attend(a, z, w):
    """One head. `w` holds its own weights."""
    q, k = z @ w["query"], z @ w["key"]
    if a.qk_norm:
        q, k = (x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) for x in (q, k))
        q, k = q * w["query_norm.scale"], k * w["key_norm.scale"]
    q, k = (rotate(q), rotate(k)) if a.positions == "rotary" else (q, k)
    is_scaled = a.parameterisation == "completep" and not a.qk_norm
    scores = q @ k.T / (a.head_dim if is_scaled else np.sqrt(a.head_dim))
    hidden = np.triu(np.full(scores.shape, -np.inf), 1) if a.causal else np.zeros(scores.shape)
    if a.block != "shaped":
        return softmax(scores + hidden) @ z @ w["value"]
    scores /= a.shaped.tau0 * np.sqrt(a.width) if a.shaped.temperature else 1
    weights = softmax(scores + hidden) - a.shaped.centring * softmax(hidden)
    return (weights + a.shaped.identity * np.eye(len(z))) @ z @ w["value"]


def rotate(x):
    half = x.shape[1] // 2
    angles = np.outer(np.arange(len(x)), 10_000 ** -(np.arange(half) / half))
    turned = (x[:, :half] + 1j * x[:, half:]) * np.exp(1j * angles)
    return np.hstack([turned.real, turned.imag])


def of_head(w, head):
    """Projections are stored as [heads, head_dim, width]."""
    own = {}
    for key, value in w.items():
        name = key.removeprefix("attention.")
        if name.endswith(("query", "key", "value")):
            own[name] = value[head * len(value) // len(w["attention.output"])].T
        elif name in ("output", "rows", "columns", "random_blocks"):
            own[name] = value[head]
        else:
            own[name] = value[:, head] if name in ("sorter", "rotations") else value
    return own


def block(x, w, a, attend, branch):
    def attention(z):
        heads = [of_head(w, head) for head in range(a.heads)]
        return sum(attend(a, z, own) @ own["output"] for own in heads)

    def mlp(z, activation=gelu):
        return dense(activation(dense(z, w, "mlp_in")), w, "mlp_out")

    if a.block == "pre-ln":
        x = x + branch * attention(norm(x, w, "attention_norm"))
        return x + branch * mlp(norm(x, w, "mlp_norm"))
    if a.block == "llama":
        x = x + branch * attention(norm(x, w, "attention_norm"))
        z = norm(x, w, "mlp_norm")
        gate = dense(z, w, "mlp_gate")
        return x + branch * mlp(z, lambda up: up * gate / (1 + np.exp(-gate)))
    if a.block == "parallel":
        z = norm(x, w, "attention_norm")
        return x + branch * (attention(z) + mlp(z))
    s, root = a.shaped, np.sqrt(a.width)
    up, down = (1 + s.c_plus / root, 1 + s.c_minus / root) if a.block == "shaped" else (1, 0)
    gain, keep = np.sqrt(2 / (up**2 + down**2)), np.sqrt(1 - s.gamma**2)
    x = keep * x + s.gamma * attention(x)
    return keep * x + s.gamma * mlp(x, lambda h: gain * (up * h.clip(0) + down * h.clip(max=0)))


def encode(weights, a, tokens, attend):
    x = weights["embedding.tokens"][tokens[tokens > 0]] * (
        a.width**0.5 if a.scale_embeddings else 1
    )
    x = x if a.pool == "none" else np.vstack([weights["embedding.cls"], x])
    if a.positions == "learned":
        x += weights["embedding.learned_positions"][: len(x)]
    for position, channel in np.ndindex(x.shape) if a.positions == "sinusoidal" else ():
        angle = position / 10_000 ** (2 * (channel // 2) / a.width)
        x[position, channel] += np.cos(angle) if channel % 2 else np.sin(angle)
    branch = a.base_depth / a.layers if a.parameterisation == "completep" else 1
    for layer in range(a.layers):
        w = {k.removeprefix("blocks."): v[layer] for k, v in weights.items() if "blocks." in k}
        x = block(x, w, a, attend, branch)
    x = norm(x, weights, "final_norm")
    return {"cls": x[0], "mean": x.mean(0), "none": x}[a.pool]


def logits(weights, a, batch, attend=attend):
    weights = {name: np.asarray(value, np.float64) for name, value in weights.items()}
    rows = np.asarray(batch).reshape(len(batch) * a.inputs, -1)
    features = np.stack([encode(weights, a, row, attend) for row in rows])
    if a.pool != "none":
        features = features.reshape(len(batch), -1)
        if a.compare_pairs:
            u, v = np.hsplit(features, 2)
            features = np.hstack([u, v, abs(u - v), u * v])
        for name in ("hidden", "narrow")[: a.inputs]:
            features = np.maximum(dense(features, weights, name), 0)
    scale = a.base_width / features.shape[-1] if a.parameterisation == "completep" else 1
    if a.tie_embeddings:
        base_width = a.base_width if a.parameterisation == "completep" else a.width
        table = weights["embedding.tokens"][1:] / (a.embedding_std * np.sqrt(base_width))
        return features * scale @ table.T
    return dense(features * scale, weights, "logits")
