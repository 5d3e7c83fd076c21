"""The next token of a corpus, whose vocabulary may be too large for a batch's logits to exist."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int

from wideattn.config.train import TrainConfig
from wideattn.data.examples import Batch, Split
from wideattn.data.metrics import as_ratio
from wideattn.data.source import UNSCORED
from wideattn.model.dropout import Noise
from wideattn.model.tables import Tables
from wideattn.model.transformer import Transformer
from wideattn.objectives import chunked
from wideattn.objectives.base import Columns, Scored
from wideattn.objectives.positions import EveryPosition


class NextToken(EveryPosition):
    scores_its_logits = False

    def most_rows(self, classes: int, platform: str) -> float:
        return chunked.most_rows(classes, platform)

    def training_losses(
        self, model: Transformer, batch: Batch, noise: Noise, config: TrainConfig
    ) -> dict[str, Float[Array, " batch"]]:
        """Windows are all whole and weigh the same, so each is given the batch's mean loss."""
        rows, execution = rows_of(model, batch, noise), model.backbone.execution
        total = chunked.total_loss(model.unembedding(), rows, config.label_smoothing, execution)
        return {"loss": jnp.full(len(rows.targets), total / rows.targets.size)}

    def logits(
        self, model: Transformer, tokens: Int[Array, "batch length"], frozen: Tables | None
    ) -> Float[Array, "batch classes"]:
        """The logits of the token that follows each input."""
        last = jnp.maximum((tokens != 0).sum(1) - 1, 0)
        features = jnp.take_along_axis(model.backbone(tokens), last[:, None, None], 1)
        return model.logits_of(features[:, 0])

    def answers(
        self, logits: Float[Any, "batch classes"], lengths: Int[Any, " batch"]
    ) -> Float[Any, "batch classes"]:
        return logits

    def scores_of(self, model: Transformer, batch: Batch) -> dict[str, Array]:
        nats, right = by_position(model, batch).sum(1).T
        return {"nats": nats, "right": right, "tokens": (batch["targets"] != UNSCORED).sum(1)}

    def summary(self, columns: Columns, split: Split, metric: str) -> Scored:
        nats, right, tokens = (columns[name].astype(float) for name in ("nats", "right", "tokens"))
        text_bytes = split.scored_bytes()
        each = {"example": split.examples, "loss": nats / tokens, "accuracy": right / tokens}
        each |= {metric: as_ratio(nats / np.log(2), text_bytes)}
        each |= {"tokens": tokens.astype(int), "bytes": text_bytes}
        totals = {"loss": nats.sum() / tokens.sum(), "accuracy": right.sum() / tokens.sum()}
        scores = totals | {metric: each[metric].mean()}
        return Scored({name: float(x) for name, x in scores.items()}, pd.DataFrame(each))


def by_position(model: Transformer, batch: Batch) -> Float[Array, "batch length 2"]:
    """Each position's loss and whether its guess is right, or zeros where it has no target."""
    rows = rows_of(model, batch, Noise())
    return chunked.scores(model.unembedding(), rows, model.backbone.execution)


def rows_of(model: Transformer, batch: Batch, noise: Noise) -> chunked.Rows:
    scored = batch["targets"] != UNSCORED
    targets = jnp.where(scored, batch["targets"], 0)
    return chunked.Rows(model.backbone(batch["tokens"], noise), targets, scored.astype(jnp.float32))
