"""The forward KL from a pretrained language model to one that was made from it."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from wideattn.config.train import TrainConfig
from wideattn.data.examples import Batch
from wideattn.model.dropout import Noise
from wideattn.model.transformer import Transformer
from wideattn.objectives import chunked
from wideattn.objectives.next_token import NextToken, rows_of


class Healing(NextToken):
    """A batch also has "teacher": the source's features, which its head would read.

    The two models go on sharing that head, so their logits are formed together, a chunk at a time.
    """

    further_cost = (
        "A step includes the source's forward pass. Reshaping comes before the steps, and is not "
        "counted."
    )
    frozen = ("embedding.tokens", "logits.kernel")

    def training_losses(
        self, model: Transformer, batch: Batch, noise: Noise, config: TrainConfig
    ) -> dict[str, Float[Array, " batch"]]:
        rows = rows_of(model, batch, noise)._replace(teacher=batch["teacher"])
        total = chunked.total_loss(model.unembedding(), rows, 0, model.backbone.execution)
        return {"loss": jnp.full(len(rows.targets), total / rows.targets.size)}


def against_the_source(model: Transformer, batch: Batch) -> Float[Array, "batch 2"]:
    """Each window's divergence in nats, and the number of its likeliest tokens that agree."""
    rows = rows_of(model, batch, Noise())._replace(teacher=batch["teacher"])
    return chunked.scores(model.unembedding(), rows, model.backbone.execution).sum(1)
