"""One head of each attention type, slowly, from its definition. No input has padding."""

import numpy as np

from tests.model import reference
from tests.model.reference import softmax

OPTIONS = {
    "local": {"block": 7},
    "sparse": {"block": 7, "summary": 2},
    "longformer": {"window": 10},
    "bigbird": {"block": 4, "random": 2},
    "linformer": {"rank": 5},
    "performer": {"features": 10},
    "sinkhorn": {"block": 7, "iterations": 3},
    "synthesizer": {"rank": 3},
    "reformer": {"buckets": 4, "chunk": 5},
}


def projections(a, z, w, prefix=""):
    q, k, v = (z @ w[prefix + name] for name in ("query", "key", "value"))
    return as_queries(a, q), reference.rotate(k) if a.positions == "rotary" else k, v


def as_queries(a, q):
    q = reference.rotate(q) if a.positions == "rotary" else q
    return q / np.sqrt(a.head_dim) if a.parameterisation == "completep" else q


def one_query(q, k, v):
    return softmax(k @ q / np.sqrt(len(q))) @ v


def over_sets(a, z, w, sees):
    q, k, v = projections(a, z, w)
    sets = [[j for j in range(len(z)) if sees(i, j)] for i in range(len(z))]
    return np.stack([one_query(q[i], k[seen], v[seen]) for i, seen in enumerate(sets)])


def local(a, z, w):
    size = a.local.block
    return over_sets(a, z, w, lambda i, j: i // size == j // size and (j <= i or not a.causal))


def sparse(a, z, w):
    size, last = a.sparse.block, a.sparse.summary
    return over_sets(
        a, z, w, lambda i, j: 0 in (i, j) or i // size == j // size or size - j % size <= last
    )


def longformer(a, z, w):
    out = over_sets(a, z, w, lambda i, j: j == 0 or abs(i - j) <= a.longformer.window / 2)
    q, k, v = projections(a, z, w, "global_")
    out[0] = one_query(q[0], k, v)
    return out


def bigbird(a, z, w):
    def sees(i, j):
        own, other = i // a.bigbird.block, j // a.bigbird.block
        return own < 2 or other < 2 or abs(own - other) <= 1 or other in w["random_blocks"][own]

    return over_sets(a, z, w, sees)


def linformer(a, z, w):
    (q, k, v), shorten = projections(a, z, w), w["shorten"][: len(z)]
    return np.stack([one_query(row, shorten.T @ k, shorten.T @ v) for row in q])


def by_features(a, q, k, v):
    weights = np.tril(q @ k.T) if a.causal else q @ k.T
    return weights @ v / (weights.sum(1, keepdims=True) + 1e-6)


def linear(a, z, w):
    q, k, v = projections(a, z, w)
    return by_features(a, *(np.where(x > 0, x + 1, np.exp(x)) for x in (q, k)), v)


def performer(a, z, w):
    q, k, v = projections(a, z, w)
    q, k = (x / a.head_dim**0.25 for x in (q, k))
    q, k = (np.exp(x @ w["directions"].T - (x**2).sum(1, keepdims=True) / 2) for x in (q, k))
    root = np.sqrt(a.performer.features)
    return by_features(a, q / q.max(1, keepdims=True) / root, k / k.max() / root, v)


def sinkhorn(a, z, w):
    (q, k, v), size = projections(a, z, w), a.sinkhorn.block
    blocks = [slice(start, start + size) for start in range(0, len(z), size)]
    means = np.stack([k[block].mean(0) for block in blocks])
    matrix = np.exp(means @ w["sorter"][:, : len(blocks)] / a.sinkhorn.temperature)
    for _ in range(a.sinkhorn.iterations):
        matrix /= matrix.sum(0)
        matrix /= matrix.sum(1, keepdims=True)

    def seen(x, block):
        moved = np.zeros((size, a.head_dim))
        for share, other in zip(matrix[block], blocks, strict=True):
            moved[: len(x[other])] += share * x[other]
        return np.vstack([x[blocks[block]], moved])

    return np.stack(
        [one_query(q[i], seen(k, i // size), seen(v, i // size)) for i in range(len(z))]
    )


def synthesizer(a, z, w):
    scores = w["rows"][: len(z)] @ w["columns"][: len(z)].T
    if a.synthesizer.dot_product:
        q, k, _ = projections(a, z, w)
        scores += q @ k.T / np.sqrt(a.head_dim)
    return softmax(scores) @ z @ w["value"]


def reformer(a, z, w):
    q, v, n = as_queries(a, z @ w["query"]), z @ w["value"], len(z)
    k = q / np.linalg.norm(q, axis=1, keepdims=True)
    weights = np.zeros((n, n))  # merging rounds by their normalisers adds these up
    for rotation in w["rotations"]:
        bucket = np.hstack([q @ rotation, -q @ rotation]).argmax(1)
        order = sorted(range(n), key=lambda i: (bucket[i], i))
        chunk = [order.index(i) // a.reformer.chunk for i in range(n)]
        for i, j in np.ndindex(n, n):
            if i != j and bucket[i] == bucket[j] and chunk[i] - chunk[j] in (0, 1):
                weights[i, j] += np.exp(q[i] @ k[j] / np.sqrt(a.head_dim))
    weights += np.diag(weights.sum(1) == 0)
    return weights @ v / weights.sum(1, keepdims=True)


DEFINITIONS = {"softmax": reference.attend, "linear": linear} | {
    name: globals()[name] for name in OPTIONS
}


def with_small_options(name):
    return {"attention": name} | ({name: OPTIONS[name]} if name in OPTIONS else {})
