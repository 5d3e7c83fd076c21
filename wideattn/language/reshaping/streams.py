"""The streams of some windows between two layers, and what is computed from them on the devices."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from wideattn.hf.language_weights import LanguageWeights
from wideattn.language.reshaping.branches import Branch, Layer, attention_arrays
from wideattn.language.reshaping.regression import Moments
from wideattn.model.architecture import Architecture
from wideattn.model.attention.base import Stream
from wideattn.model.attention.softmax import Softmax
from wideattn.model.execution import Context, Execution
from wideattn.parallel import mesh
from wideattn.parallel.sizes import Sizes

Streams = list[Stream]
"""In chunks, so that no more than one chunk's activations exist at a time."""
_TOKENS_A_DEVICE = 2048


class Streamer:
    """It computes in float32, with the windows split over the devices and a layer on each."""

    def __init__(self, source: Architecture, devices: Sequence[Any]) -> None:
        self._source = source.model_copy(update={"dtype": "float32"})
        self.layout = mesh.layout_on(devices, Sizes(data=len(devices)))
        self.execution = Execution(devices[0].platform, layout=self.layout)
        self.chunk = len(devices) * max(_TOKENS_A_DEVICE // source.length, 1)
        """Windows at a time."""
        by_window, whole = self.layout.sharding("batch"), self.layout.sharding()
        self._added = _exact(self._add, out_shardings=by_window)
        self._summed = _exact(self._sum, out_shardings=whole, donate_argnums=0)

    def placed(self, windows: np.ndarray) -> list[Array]:
        """An array with a row a window, in chunks. Zeros fill up the last, and add to no sum."""
        extra = [(0, -len(windows) % self.chunk)] + [(0, 0)] * (windows.ndim - 1)
        chunks = np.pad(windows, extra).reshape(-1, self.chunk, *windows.shape[1:])
        own = self.layout.own_rows(self.chunk)
        return [self.layout.put(chunk[own], self.chunk) for chunk in chunks]

    def embedded(self, source: LanguageWeights, tokens: Int[np.ndarray, "windows n"]) -> Streams:
        return self.placed(source.outside_layers("embedding.tokens")[tokens])

    def replicated(self, arrays: Any) -> Any:
        def put(x: np.ndarray | Array) -> Array:
            if isinstance(x, jax.Array):
                return x
            return jax.make_array_from_callback(x.shape, self.layout.sharding(), x.__getitem__)

        return jax.tree.map(put, arrays)

    def after(self, step: Branch | Layer, streams: Streams) -> Streams:
        for branch in map(self.replicated, step if isinstance(step, Layer) else [step]):
            # Waiting, or all chunks' activations would be allocated at once.
            streams = [self._added(branch, x).block_until_ready() for x in streams]
        return streams

    def moments(self, branch: Branch, streams: Streams, targets: Streams) -> Moments:
        """For the last matrix with which `branch` would take the streams nearest to the targets."""
        units, size, width = branch.writes.shape
        shapes, branch = [(units * size,) * 2, (units * size, width)], self.replicated(branch)
        total = Moments(*(jnp.zeros(shape, device=self.layout.sharding()) for shape in shapes))
        for chunks in zip(streams, targets, strict=True):
            total = jax.block_until_ready(self._summed(total, branch, *chunks))
        return jax.tree.map(np.asarray, total)

    def normed(self, gain: Float[Array, " width"], x: Stream) -> Stream:
        return gain * x * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + self._source.norm_eps)

    def _add(self, branch: Branch, x: Stream) -> Stream:
        added = (self._activations(branch, x) @ _flat(branch.writes)).reshape(x.shape)
        return jnp.where(x.any((1, 2), keepdims=True), x + added, 0)  # or biases would fill zeros

    def _sum(self, total: Moments, branch: Branch, x: Stream, target: Stream) -> Moments:
        # A few tokens have huge streams, which all others attend to. Unweighted they would be all
        # of the error, and by their relative error they would count for too little.
        sizes = jnp.linalg.norm(_flat(target), axis=-1, keepdims=True)
        weights = jnp.where(sizes > 0, jax.lax.rsqrt(sizes), 0)
        inputs, missing = weights * self._activations(branch, x), weights * _flat(target - x)
        return Moments(total.inputs + inputs.T @ inputs, total.targets + inputs.T @ missing)

    def _activations(self, branch: Branch, x: Stream) -> Float[Array, "tokens inputs"]:
        """What the branch's last matrix reads."""
        z = self.normed(branch.gain, x)
        if not branch.is_attention:
            gate, up = (_flat(z) @ _flat(branch.reads[name]).T for name in ("gate", "in"))
            return jax.nn.silu(gate) * up
        attention = self._attention(branch)
        context = Context(jnp.ones(x.shape[:2], bool), execution=self.execution)
        projected = attention.queries_of(z), attention.keys_of(z), attention.values_of(z)
        return attention.attend(*projected, context).swapaxes(1, 2).reshape(len(_flat(x)), -1)

    def _attention(self, branch: Branch) -> Softmax:
        heads, arrays = branch.units * self._source.queries_per_key, attention_arrays(branch)
        config = self._source.model_copy(update={"heads": heads})
        graph, state = nnx.split(nnx.eval_shape(lambda: Softmax(config, nnx.Rngs(0))))
        paths = (path for path, _ in nnx.to_flat_state(state))
        leaves = [arrays[".".join(["attention", *map(str, path)])] for path in paths]
        return nnx.merge(graph, jax.tree.unflatten(jax.tree.structure(state), leaves))


def _flat(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _exact(function: Callable[..., Any], **jit: Any) -> Callable[..., Any]:
    """Jitted, with products in float32 on accelerators too: an inverse magnifies their rounding."""

    @wraps(function)
    def exact(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return jax.jit(exact, **jit)
