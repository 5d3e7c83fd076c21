"""Tokens to vectors: a learned table and CLS vector, hashed n-grams, patches, and positions."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from wideattn.model.architecture import Architecture
from wideattn.model.convolution import Convolution
from wideattn.model.dropout import NO_NOISE, Noise, fold
from wideattn.model.layers import LayerNorm

# Small, so that a row that training never meets adds nearly nothing.
_NGRAM_STD = 0.02


def sinusoids(n: int, width: int) -> Float[np.ndarray, "n width"]:
    # In NumPy's float64: a float32 angle in the thousands has lost three digits.
    angles = np.arange(n)[:, None] / 10_000 ** (np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(n, width).astype(np.float32)


def ngram_rows(ids: Int[Array, "batch n"], sizes: tuple[int, ...], rows: int) -> list[Array]:
    """For each size, the row of the n-gram that ends at each position. Before the start is 0."""
    hashed, found = jnp.zeros(ids.shape, jnp.uint32), []
    for back in range(max(sizes)):
        hashed = fold(hashed, jnp.pad(ids, ((0, 0), (back, 0)))[:, : ids.shape[1]])
        if back + 1 in sizes:
            found.append((hashed % rows).astype(jnp.int32))
    return found


def is_valid(ids: Int[Array, "batch n"]) -> Bool[Array, "batch n"]:
    """False at padding. Position 0 is always valid, so that attention has something to read."""
    return (ids != 0) | (jnp.arange(ids.shape[1]) == 0)


class Embedding(nnx.Module):
    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        self.architecture = config
        table = jax.random.normal(rngs.params(), (config.vocabulary, config.width))
        self.tokens = nnx.Param(config.embedding_std * table, axes=("vocabulary", "width"))
        if config.has_cls:
            self.cls = nnx.Param(jnp.zeros(config.width), axes=("width",))
        if config.positions == "learned":
            table = jax.random.normal(rngs.params(), (config.longest, config.width))
            self.learned_positions = nnx.Param(table, axes=(None, "width"))
        if config.ngrams:
            table = jax.random.normal(rngs.params(), (config.ngram_rows, config.width))
            self.ngrams = nnx.Param(_NGRAM_STD * table, axes=(None, "width"))
        if config.denoising:
            vector = jax.random.normal(rngs.params(), (config.width,))
            self.hidden = nnx.Param(config.embedding_std * vector, axes=("width",))
        if config.convolution:
            self.convolution = Convolution(config, rngs)

    def ids(self, tokens: Int[Array, "batch length"]) -> Int[Array, "batch n"]:
        """CLS is one more row of the table, and goes in front."""
        config = self.architecture
        ids = tokens.astype(jnp.int32)
        if not config.has_cls:
            return ids
        return jnp.pad(ids, ((0, 0), (1, 0)), constant_values=config.vocabulary)

    def positions(self, n: int) -> Float[Array | np.ndarray, "n width"]:
        """What is added to the tokens."""
        config = self.architecture
        if config.positions == "learned":
            return self.learned_positions[:n]
        if config.positions == "sinusoidal":
            return sinusoids(n, config.width)
        return np.zeros((n, config.width), np.float32)

    def of_cls(self) -> Float[Array, "1 1 width"]:
        """Position 0, which is the same in every example."""
        return (self.cls[...] + self.positions(1))[None].astype(self.architecture.dtype)

    @property
    def _scale(self) -> float:
        return self.architecture.width**0.5 if self.architecture.scale_embeddings else 1

    def table(self) -> Float[Array, "rows width"]:
        """The vocabulary, then CLS, then the hidden token, as far as the model has them."""
        config, parts = self.architecture, [self.tokens[...] * self._scale]
        if config.has_cls:
            parts.append(self.cls[...][None])
        if config.denoising:
            parts.append(self.hidden[...][None] * self._scale)
        return jnp.concatenate(parts)

    def lookup(self, ids: Int[Array, "batch n"]) -> Float[Array, "batch n width"]:
        """Rows of `table()`, which for a large vocabulary would take longer than the model."""
        config = self.architecture
        x = self.tokens[...][jnp.minimum(ids, config.vocabulary - 1)] * self._scale
        if config.has_cls:
            x = jnp.where(ids[..., None] == config.vocabulary, self.cls[...], x)
        if config.denoising:
            x = jnp.where(ids[..., None] == config.hidden_token, self.hidden[...] * self._scale, x)
        return x

    def __call__(
        self, ids: Int[Array, "batch n"], noise: Noise = NO_NOISE
    ) -> Float[Array, "batch n width"]:
        x = self.before_convolution(ids, noise)
        return self.convolution(x, is_valid(ids)) if self.architecture.convolution else x

    def before_convolution(
        self, ids: Int[Array, "batch n"], noise: Noise
    ) -> Float[Array, "batch n width"]:
        config, x = self.architecture, self.of_tokens(ids)
        if noise.drops(config.token_dropout):
            dropped = self._is_token(ids) & noise.picks(ids.shape, config.token_dropout)[..., None]
            x = jnp.where(dropped, 0, x)
        return (x + self.positions(ids.shape[1])).astype(config.dtype)

    def of_tokens(self, ids: Int[Array, "batch n"]) -> Float[Array, "batch n width"]:
        """All that depends on the input, and so all that token dropout drops."""
        config, x = self.architecture, self.lookup(ids)
        if config.ngrams:
            rows = jnp.stack(ngram_rows(ids, config.ngrams, config.ngram_rows))
            x += jnp.where(self._is_token(ids), self.ngrams[...][rows].sum(0) * self._scale, 0)
        return x

    def _is_token(self, ids: Int[Array, "batch n"]) -> Bool[Array, "n 1"]:
        return (jnp.arange(ids.shape[1]) >= self.architecture.has_cls)[:, None]

    def at(
        self, ids: Int[Array, "batch n"], position: Int[Array, " batch"]
    ) -> Float[Array, "batch 1 width"]:
        """One position of each example, for decoding. The model has no CLS."""
        config = self.architecture
        window = max(config.convolution, 1)
        # The window's first position needs the tokens of its own n-grams too.
        places = position[:, None] + jnp.arange(2 - window - max(config.ngrams, default=1), 1)
        recent = jnp.where(places >= 0, jnp.take_along_axis(ids, places.clip(0), 1), 0)
        x, places = self.of_tokens(recent)[:, -window:], places[:, -window:]
        x = (x + jnp.asarray(self.positions(ids.shape[1]))[places.clip(0)]).astype(config.dtype)
        return self.convolution(x, places >= 0)[:, -1:] if config.convolution else x


class BertEmbedding(Embedding):
    """BERT's embedding, which says which text of a pair a token is in, and ends in a norm."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        self.segments = nnx.Param(jnp.zeros((2, config.width)), axes=(None, "width"))
        self.norm = LayerNorm(config.width, config.norm_eps)

    def before_convolution(
        self, ids: Int[Array, "batch n"], noise: Noise
    ) -> Float[Array, "batch n width"]:
        ends = ids == self.architecture.separator
        in_second = (ends.cumsum(1) - ends > 0)[..., None]
        x = super().before_convolution(ids, noise)
        x += jnp.where(in_second, self.segments[1], self.segments[0])
        return self.norm(x).astype(self.architecture.dtype)


def patch_places(config: Architecture) -> Int[np.ndarray, "positions pixels"]:
    """The positions in the patch around each position. Edges repeat, and CLS has only itself."""
    side, patch = config.image_side, config.patch
    grid = np.pad(1 + np.arange(side**2).reshape(side, side), patch // 2, mode="edge")
    patches = np.lib.stride_tricks.sliding_window_view(grid, (patch, patch))
    return np.pad(patches.reshape(side**2, -1), ((1, 0), (0, 0)))[: config.longest]


class PatchEmbedding(Embedding):
    """An embedding with a convolution of the image added, so that even one layer sees edges."""

    CONTRAST = 32
    """A typical difference between neighbouring pixels, out of 256."""

    def __init__(self, config: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(config, rngs)
        filters = jax.random.normal(rngs.params(), (config.patch**2, config.width))
        self.filters = nnx.Param(filters / config.patch, axes=(None, "width"))

    def of_tokens(self, ids: Int[Array, "batch n"]) -> Float[Array, "batch n width"]:
        config, n = self.architecture, ids.shape[1]
        whole = jnp.pad(ids, ((0, 0), (0, config.image_side**2 + 1 - n)))
        pixels = whole[:, patch_places(config)[:n]] / self.CONTRAST
        # Brightness would drown the edges, and the pixel's own embedding has it.
        features = jax.nn.relu((pixels - pixels.mean(-1, keepdims=True)) @ self.filters[...])
        return super().of_tokens(ids) + self._scale * features


EMBEDDINGS = {"plain": Embedding, "bert": BertEmbedding, "patches": PatchEmbedding}
