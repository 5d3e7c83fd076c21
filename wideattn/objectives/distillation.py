"""A classifier that learns a teacher's logits (Ba and Caruana, arXiv 1312.6184).

It is validated and tested on the true labels, as any classifier is.
"""

import jax
import numpy as np
from jaxtyping import Array, Float

from wideattn.config.train import TrainConfig
from wideattn.data import dataset
from wideattn.data.examples import Batch
from wideattn.model.dropout import Noise
from wideattn.model.transformer import Transformer
from wideattn.objectives.classification import Classification


class Distillation(Classification):
    def of_an_example(self, length: int) -> dict[str, jax.ShapeDtypeStruct]:
        logits = jax.ShapeDtypeStruct((dataset.signature(self.data).classes,), np.float32)
        return super().of_an_example(length) | {"logits": logits}

    def training_losses(
        self, model: Transformer, batch: Batch, noise: Noise, config: TrainConfig
    ) -> dict[str, Float[Array, " batch"]]:
        # The variance is the squared error without a shift of all logits, which changes no answer.
        return {"loss": (model(batch["tokens"], noise) - batch["logits"]).var(-1)}
