"""Another objective, trained with some tokens hidden, which the model must also predict.

Labels alone do not teach attention to look at neighbours, so a byte model never forms words.
Evaluation is the other objective's own, and hides nothing.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from wideattn.config.train import TrainConfig
from wideattn.data.examples import Batch
from wideattn.model.dropout import Noise, Site
from wideattn.model.transformer import Transformer
from wideattn.objectives.base import Objective, cross_entropy
from wideattn.objectives.positions import EveryPosition


class Denoising(Objective):
    def training_losses(
        self, model: Transformer, batch: Batch, noise: Noise, config: TrainConfig
    ) -> dict[str, Float[Array, " batch"]]:
        tokens = batch["tokens"].astype(jnp.int32)
        picked = noise.at(-1).at(Site.HIDDEN_TOKENS).picks(tokens.shape, config.denoise)
        hidden = picked & (tokens != 0)
        shown = jnp.where(hidden, model.architecture.hidden_token, tokens)
        logits, token_logits = model.with_token_logits(shown, noise)

        within = tuple(range(1, tokens.ndim))
        total = cross_entropy(token_logits, tokens).sum(within, where=hidden)
        return {
            "loss": self.losses(logits, batch["targets"], config.label_smoothing),
            "token_loss": total / jnp.maximum(hidden.sum(within), 1),
        }


class DenoisingEveryPosition(Denoising, EveryPosition):
    pass
