"""The model of `wideattn.model` once more, for inference, in ONNX's operators.

A converter would have to undo the scan over layers and the tiles of attention, and would lose the
free batch size and length. Every export is checked against the run, so the two cannot drift apart.
"""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from onnx import TensorProto

from wideattn.classify.onnx.graph import Graph, Value
from wideattn.model.attention.base import MASKED
from wideattn.model.convolution import reach
from wideattn.model.embedding import PatchEmbedding, patch_places, sinusoids
from wideattn.model.rotary import waves
from wideattn.model.transformer import Transformer
from wideattn.model.weights import weights_of

Weights = dict[str, np.ndarray]


def onnx_model(model: Transformer) -> bytes:
    config, writer = model.architecture, _Writer(model)
    pair = [] if config.inputs == 1 else [config.inputs]
    each = ["length"] if config.pool == "none" else []
    logits = writer.head(writer.backbone("tokens"))
    return writer.g.model(["batch", *pair, "length"], logits, ["batch", *each, config.classes])


class _Writer:
    def __init__(self, model: Transformer) -> None:
        self.g, self.config = Graph(), model.architecture
        self.weights = {name: np.asarray(x) for name, x in weights_of(model).items()}
        if self.config.tie_embeddings:
            self.weights["tied.kernel"] = np.asarray(model.unembedding().kernel)
        self.block = model.backbone.block(0)  # for the constants of its kind
        self.layer = cache(self._layer)  # a loop's layers are stored once

    def _layer(self, index: int) -> Weights:
        stacked = {name: x for name, x in self.weights.items() if name.startswith("blocks.")}
        w = {name.removeprefix("blocks."): x[index] for name, x in stacked.items()}
        for name in ("attention.key", "attention.value"):
            w[name] = w[name].repeat(self.config.queries_per_key, axis=0)
        width, attention = self.config.width, self.block.attention
        scale = self.config.head_dim**-0.5 * attention.query_scale() * attention.score_scale()
        bias = w.get("attention.query_bias", np.zeros(w["attention.query"].shape[:2]))
        return w | {
            "query.kernel": scale * w["attention.query"].reshape(-1, width).T,
            "query.bias": scale * bias.ravel(),
            "key.kernel": w["attention.key"].reshape(-1, width).T,
            "value.kernel": w["attention.value"].reshape(-1, width).T,
            "value.by_head": w["attention.value"].mT,
            "output.kernel": w["attention.output"].reshape(-1, width),
            "output.bias": w.get("attention_bias", np.zeros(width)),
        }

    def dense(self, x: Value, w: Weights, name: str) -> Value:
        product = self.g.MatMul(x, w[f"{name}.kernel"])
        return self.g.Add(product, w[f"{name}.bias"]) if f"{name}.bias" in w else product

    def norm(self, x: Value, w: Weights, name: str) -> Value:
        """LayerNorm, or RMSNorm where it has no bias."""
        g, scale, eps = self.g, w[f"{name}.scale"], self.config.norm_eps
        if f"{name}.bias" in w:
            return g.LayerNormalization(x, scale, w[f"{name}.bias"], epsilon=eps)
        return g.Mul(g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), eps))), scale)

    def first_row(self, x: Value, axis: int = 1) -> Value:
        return self.g.Gather(x, [0], axis=axis)

    def as_float(self, x: Value) -> Value:
        return self.g.Cast(x, to=TensorProto.FLOAT)

    def backbone(self, tokens: Value) -> Value:
        g, config = self.g, self.config
        ids = tokens if config.inputs == 1 else g.Flatten(tokens, axis=2)
        if config.has_cls:
            ids = g.Pad(ids, [0, 1, 0, 0], config.vocabulary)
        self.at = g.Range(0, g.Gather(g.Shape(ids), 1), 1)  # [n]
        valid = g.Or(g.Greater(ids, 0), g.Equal(self.at, 0))
        allowed = g.Unsqueeze(valid, [1, 2])  # [batch, 1, 1 or n, n]
        if config.causal:
            allowed = g.And(allowed, g.LessOrEqual(self.at, g.Unsqueeze(self.at, [1])))
        self.allowed, self.mask = allowed, g.Where(allowed, 0.0, MASKED)

        x = self.embedding(ids)
        if config.convolution:
            x = self.convolved(x, valid)
        for turn, index in enumerate(config.order, 1):
            # The fast readout is exact, so it is used even if the run had it off.
            one_row = config.pool == "cls" and turn == len(config.order)
            x = BLOCKS[config.block](self, x, self.layer(index), one_row)
        if "final_norm.scale" in self.weights:
            x = self.norm(x, self.weights, "final_norm")
        if config.pool == "cls":
            return g.Squeeze(x, [1])
        if config.pool == "mean":
            counted = g.Unsqueeze(self.as_float(valid), [1])
            return g.Squeeze(g.MatMul(g.Div(counted, g.ReduceSum(counted, [-1])), x), [1])
        return x

    def embedding(self, ids: Value) -> Value:
        g, config, w = self.g, self.config, self.weights
        scale = config.width**0.5 if config.scale_embeddings else 1
        cls = [w["embedding.cls"][None]] if config.has_cls else []
        x = g.Gather(np.concatenate([scale * w["embedding.tokens"], *cls]), ids)
        if config.ngrams:
            is_token = g.Unsqueeze(self.as_float(g.GreaterOrEqual(self.at, len(cls))), [1])
            table = scale * w["embedding.ngrams"]
            found = g.Sum(*(g.Gather(table, rows) for rows in self.ngram_rows(ids)))
            x = g.Add(x, g.Mul(found, is_token))
        if config.patch:
            x = g.Add(x, g.Mul(self.patch_features(ids), float(scale)))
        if config.positions == "learned":
            x = g.Add(x, g.Gather(w["embedding.learned_positions"], self.at))
        elif config.positions == "sinusoidal":
            x = g.Add(x, g.Gather(sinusoids(config.longest, config.width), self.at))
        if "embedding.segments" in w:
            ends = g.Cast(g.Equal(ids, config.separator), to=TensorProto.INT64)
            segment = g.Min(g.CumSum(ends, 1, exclusive=1), 1)
            x = g.Add(x, g.Gather(w["embedding.segments"], segment))
            x = self.norm(x, w, "embedding.norm")
        return x

    def convolved(self, x: Value, valid: Value) -> Value:
        g, w, (before, after) = self.g, self.weights, reach(self.config)
        narrow = self.dense(x, w, "embedding.convolution.down")
        narrow = g.Mul(narrow, g.Unsqueeze(self.as_float(valid), [2]))
        places = g.Add(g.Unsqueeze(self.at, [1]), np.arange(self.config.convolution))
        windows = g.Gather(g.Pad(narrow, [0, before, 0, 0, after, 0]), places, axis=1)
        mixed = self.dense(g.Reshape(windows, [0, 0, -1]), w, "embedding.convolution.mix")
        half = len(w["embedding.convolution.up.kernel"])
        value, gate = (g.Slice(mixed, [start], [start + half], [2]) for start in (0, half))
        return g.Add(x, self.dense(g.Mul(value, g.Sigmoid(gate)), w, "embedding.convolution.up"))

    def patch_features(self, ids: Value) -> Value:
        g, config = self.g, self.config
        whole = g.Pad(ids, [0, 0, 0, config.image_side**2])
        pixels = self.as_float(g.Gather(whole, g.Gather(patch_places(config), self.at), axis=1))
        filters = self.weights["embedding.filters"] / PatchEmbedding.CONTRAST
        return g.Relu(g.MatMul(g.Sub(pixels, g.ReduceMean(pixels, [-1])), filters))

    def ngram_rows(self, ids: Value) -> list[Value]:
        """The rows of `embedding.ngram_rows`, with the hash of `dropout.fold`."""
        g, config, u32 = self.g, self.config, np.uint32

        def mixed(x: Value, bits: int) -> Value:
            return g.BitwiseXor(x, g.BitShift(x, u32(bits), direction="RIGHT"))

        hashed, found = g.Identity(u32(0)), []
        for back in range(max(config.ngrams)):
            earlier = g.Gather(g.Pad(ids, [0, back, 0, 0]), self.at, axis=1)
            index = g.Cast(g.Add(earlier, 1), to=TensorProto.UINT32)
            x = g.Add(hashed, g.Mul(index, u32(0x9E3779B9)))
            x = g.Mul(mixed(x, 16), u32(0x85EBCA6B))
            hashed = mixed(g.Mul(mixed(x, 13), u32(0xC2B2AE35)), 16)
            if back + 1 in config.ngrams:
                found.append(g.Cast(g.Mod(hashed, u32(config.ngram_rows)), to=TensorProto.INT64))
        return found

    def heads(self, z: Value, w: Weights, name: str) -> Value:
        """[batch, heads, rows, head_dim]"""
        split = self.g.Reshape(self.dense(z, w, name), [0, 0, self.config.heads, -1])
        return self.g.Transpose(split, perm=[0, 2, 1, 3])

    def rotated(self, x: Value) -> Value:
        """Each channel, times a cosine, and its partner, times a sine."""
        g, size, half = self.g, self.config.head_dim, self.config.head_dim // 2
        cos, sin = waves(self.config.rotary, self.config.longest, size).swapaxes(0, 1)
        odd = np.zeros((len(cos), size % 2))
        partner = [*range(half, 2 * half), *range(half), *range(2 * half, size)]
        own = g.Mul(x, g.Gather(np.hstack([cos, cos, odd + 1]), self.at))
        other = g.Mul(g.Gather(x, partner, axis=3), g.Gather(np.hstack([-sin, sin, odd]), self.at))
        return g.Add(own, other)

    def attention(
        self, z: Value, w: Weights, one_row: bool, adjust: Callable[[Value], Value] = lambda x: x
    ) -> Value:
        """Attention over `z`. `adjust` may change the weights after the softmax."""
        g, rotary = self.g, self.config.positions == "rotary"
        by_head = partial(g.Transpose, perm=[2, 1, 0, 3])  # so that each head's matrix is read once
        q = self.heads(self.first_row(z) if one_row else z, w, "query")
        if one_row and not rotary:  # the keys' matrix is folded into the query
            probe = g.Transpose(g.MatMul(by_head(q), w["attention.key"]), perm=[2, 0, 1, 3])
            scores = g.MatMul(probe, g.Unsqueeze(g.Transpose(z, perm=[0, 2, 1]), [1]))
            scores = g.Transpose(scores, perm=[0, 2, 1, 3])
        else:
            k = self.heads(z, w, "key")
            if rotary:  # position 0 does not turn
                q, k = q if one_row else self.rotated(q), self.rotated(k)
            scores = g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))
        weights = adjust(g.Softmax(g.Add(scores, self.mask)))  # [batch, heads, rows, n]
        if one_row:  # the values' matrix is applied after the sum
            pooled = g.Unsqueeze(g.MatMul(g.Squeeze(weights, [2]), z), [2])
            mixed = by_head(g.MatMul(by_head(pooled), w["value.by_head"]))
        else:
            mixed = g.MatMul(weights, self.heads(z, w, "value"))
        merged = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
        return self.dense(merged, w, "output")

    def add(self, x: Value, branch: Value) -> Value:
        parts = zip((x, branch), self.block.residual_weights(), strict=True)
        return self.g.Add(*(y if by == 1 else self.g.Mul(y, float(by)) for y, by in parts))

    def attended(self, x: Value, z: Value, w: Weights, one_row: bool, **options: Callable) -> Value:
        """The stream `x`, with the attention over `z` added."""
        return self.add(
            self.first_row(x) if one_row else x, self.attention(z, w, one_row, **options)
        )

    def mlp(self, z: Value, w: Weights, approximate: str = "tanh") -> Value:
        hidden = self.g.Gelu(self.dense(z, w, "mlp_in"), approximate=approximate)
        return self.dense(hidden, w, "mlp_out")

    def joined(self, pair: Value) -> Value:
        g = self.g
        first, second = (g.Gather(pair, side, axis=1) for side in (0, 1))
        if not self.config.compare_pairs:
            return g.Concat(first, second, axis=1)
        return g.Concat(first, second, g.Abs(g.Sub(first, second)), g.Mul(first, second), axis=1)

    def head(self, x: Value) -> Value:
        g, config, w = self.g, self.config, self.weights
        if config.tie_embeddings:
            return self.dense(x, w, "tied")
        if config.inputs > 1:
            x = self.joined(g.Reshape(x, [-1, 2, config.width]))
        for name in ("hidden", "narrow"):
            if f"{name}.kernel" in w:
                x = g.Relu(self.dense(x, w, name))
        if config.completep:
            x = g.Mul(x, config.base_width / len(w["logits.kernel"]))
        return self.dense(x, w, "logits")


def _pre_ln(m: _Writer, x: Value, w: Weights, one_row: bool) -> Value:
    h = m.attended(x, m.norm(x, w, "attention_norm"), w, one_row)
    return m.add(h, m.mlp(m.norm(h, w, "mlp_norm"), w))


def _llama(m: _Writer, x: Value, w: Weights, one_row: bool) -> Value:
    g, h = m.g, m.attended(x, m.norm(x, w, "attention_norm"), w, one_row)
    z = m.norm(h, w, "mlp_norm")
    gate = m.dense(z, w, "mlp_gate")
    hidden = g.Mul(g.Mul(gate, g.Sigmoid(gate)), m.dense(z, w, "mlp_in"))
    return m.add(h, m.dense(hidden, w, "mlp_out"))


def _post_ln(m: _Writer, x: Value, w: Weights, one_row: bool) -> Value:
    h = m.norm(m.attended(x, x, w, one_row), w, "attention_norm")
    return m.norm(m.add(h, m.mlp(h, w, approximate="none")), w, "mlp_norm")


def _parallel(m: _Writer, x: Value, w: Weights, one_row: bool) -> Value:
    z = m.norm(x, w, "attention_norm")
    return m.add(m.attended(x, z, w, one_row), m.mlp(m.first_row(z) if one_row else z, w))


def _unshaped(m: _Writer, x: Value, w: Weights, one_row: bool, **options: Callable) -> Value:
    g, h = m.g, m.attended(x, x, w, one_row, **options)
    above, below = m.block.slopes()
    gain, hidden = math.sqrt(2 / (above**2 + below**2)), m.dense(h, w, "mlp_in")
    slopes = g.Where(g.Greater(hidden, 0.0), gain * above, gain * below)
    return m.add(h, m.dense(g.Mul(hidden, slopes), w, "mlp_out"))


def _shaped(m: _Writer, x: Value, w: Weights, one_row: bool) -> Value:
    g, options = m.g, m.config.shaped

    def adjust(weights: Value) -> Value:
        if options.centring:
            seen = m.as_float(m.allowed)
            weights = g.Sub(weights, g.Div(seen, g.ReduceSum(seen, [-1])))
        if options.identity:
            identity = m.as_float(g.Equal(m.at, g.Unsqueeze(m.at, [1])))
            weights = g.Add(weights, m.first_row(identity, axis=0) if one_row else identity)
        return weights

    return _unshaped(m, x, w, one_row, adjust=adjust)


BLOCKS: dict[str, Callable[[_Writer, Value, Weights, bool], Value]] = {
    "pre-ln": _pre_ln,
    "post-ln": _post_ln,
    "parallel": _parallel,
    "llama": _llama,
    "shaped": _shaped,
    "unshaped": _unshaped,
}
