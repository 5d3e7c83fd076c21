"""Where a pretrained model uses its depth: how each layer turns the stream, and what it saves."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from wideattn.data.examples import Batch
from wideattn.hf.language_weights import LanguageWeights
from wideattn.language.reshaping.branches import Layer
from wideattn.language.reshaping.streams import Streamer, Streams
from wideattn.model.attention.base import Stream
from wideattn.model.heads import Unembedding
from wideattn.objectives import chunked
from wideattn.parallel import stopping
from wideattn.system.console import progress


class Survey(NamedTuple):
    cosines: list[list[float]]
    """The mean over tokens, between the streams before any two layers, or after the last."""
    loss: float
    losses_without: list[float]
    divergences: list[float]
    """The KL from the whole model to that without each layer."""

    def by_layer(self) -> list[dict[str, float]]:
        return [
            {"turn": 1 - self.cosines[n][n + 1], "loss_without": loss, "cost": loss - self.loss}
            | {"divergence": self.divergences[n]}
            for n, loss in enumerate(self.losses_without)
        ]


def of(streamer: Streamer, source: LanguageWeights, layers: int, windows: Batch) -> Survey:
    """One pass up the layers, which carries a stream for each layer that has been left out."""
    whole, without = [streamer.embedded(source, windows["tokens"])], list[Streams]()
    with progress("Leaving out each layer", layers) as update:
        for index in range(layers):
            stopping.check_hosts()
            layer = streamer.replicated(Layer.of(source.layer(index)))
            without = [*(streamer.after(layer, streams) for streams in without), whole[-1]]
            whole.append(streamer.after(layer, whole[-1]))
            update(index + 1)
    each = np.full(windows["tokens"].shape, 1 / windows["tokens"].size, np.float32)
    shares, targets = streamer.placed(each), streamer.placed(windows["targets"])
    everywhere = streamer.layout.sharding()

    @jax.jit(out_shardings=everywhere)
    def cosines(streams: tuple[Stream, ...], shares: Array) -> Float[Array, "streams streams"]:
        x = jnp.stack(streams)
        x /= jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-30
        return jnp.einsum("ibne,jbne->ij", x * shares[..., None], x, precision="highest")

    @jax.jit(out_shardings=everywhere)
    def scores(last: Any, x: Stream, full: Stream, targets: Array, shares: Array) -> Array:
        """The loss, and the divergence from the full model."""
        gain, head = last
        rows = chunked.Rows(streamer.normed(gain, x), targets, shares)
        both = rows, rows._replace(teacher=streamer.normed(gain, full))
        found = (chunked.scores(Unembedding(head), one, streamer.execution) for one in both)
        return jnp.stack([one[..., 0].sum() for one in found])

    def summed(function: Any, *chunked_arguments: Any) -> np.ndarray:
        return np.sum(
            [np.asarray(function(*one)) for one in zip(*chunked_arguments, strict=True)], 0
        )

    last = streamer.replicated((source.outside_layers("final_norm.scale"), source.head()))
    losses, divergences = np.transpose(
        [
            summed(partial(scores, last), x, whole[-1], targets, shares)
            for x in (whole[-1], *without)
        ]
    ).tolist()
    between = summed(cosines, zip(*whole, strict=True), shares)
    return Survey(between.tolist(), losses[0], losses[1:], divergences[1:])
