"""The whole pretrained encoder as it is, with a linear classifier on its mean hidden state."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from wideattn.baselines.base import Labels
from wideattn.classify.baselines.base import TextBaseline, Texts, coefficients
from wideattn.data.task import Target
from wideattn.data.tokens import encoders
from wideattn.data.tokens.vocabulary import token_type
from wideattn.hf import checkpoint, folding
from wideattn.model import counts
from wideattn.model.architecture import Architecture
from wideattn.model.transformer import Transformer
from wideattn.model.weights import Blueprint
from wideattn.parallel import compiler

_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3)  # the classifier's C
_MOST_CHARACTERS = 5 * 10**6  # a few minutes of a CPU, for a small encoder
_BATCH = 32


class FrozenEncoder(TextBaseline):
    """A study fits it in a process that sees only the CPU, since the runs hold any accelerator."""

    name = "frozen encoder"

    def suits(self) -> bool:
        return self.checkpoint is not None and self.data.target is Target.LABEL

    def fit(self) -> None:
        data, found = self.data, checkpoint.read(str(self.checkpoint))
        self._tokeniser = encoders.of(data.config)
        self._config = config = Architecture(
            **found.settings(),
            **found.shape._asdict(),
            **data.signature._asdict(),
            embedding="bert",
            head="linear",
            pool="mean",
            length=data.config.length,
            classifier_dim=1,
            dtype="float32",
        )
        blueprint = Blueprint(config)
        unused = {name: np.zeros(blueprint.variables[name].shape) for name in blueprint.of_head}
        given = folding.folded(found, config, self._tokeniser.table)
        self._weights = jax.device_put(unused | given)
        self._encode = jax.jit(
            lambda weights, tokens: blueprint.model(weights).backbone(tokens),
            compiler_options=compiler.options(jax.default_backend(), config.width),
        )

        texts, labels = self.training_sample(_MOST_CHARACTERS)
        train, held_out = self._features(texts), self._features(list(data.texts(data.validation)))
        self._scaler = StandardScaler().fit(train)
        train, held_out = self._scaler.transform(train), self._scaler.transform(held_out)
        models = (LogisticRegression(C=penalty, max_iter=200) for penalty in _PENALTIES)
        self._model = self.tuned(models, train, labels, held_out)

    def classify(self, texts: Texts) -> Labels:
        return self._model.predict(self._scaler.transform(self._features(texts)))

    def size(self) -> dict[str, Any]:
        parameters = counts.parameters(self._config)
        return {
            "parameters": parameters,
            "size_mb": round(4e-6 * parameters, 3),
            "C": self._model.C,
        }

    def as_model(self) -> Transformer:
        weights, bias = coefficients(self._model, self._config.classes)
        weights /= self._scaler.scale_[:, None]
        head = {"logits.kernel": weights, "logits.bias": bias - self._scaler.mean_ @ weights}
        return Blueprint(self._config).model(self._weights | jax.device_put(head))

    def _features(self, texts: Texts) -> Float[np.ndarray, "examples width"]:
        limit, size = self._config.length, 1 if len(texts) == 1 else _BATCH
        each = [self._tokeniser.encode(example)[0][:limit] for example in texts]
        order = np.argsort(list(map(len, each)), kind="stable")
        features = np.empty((len(texts), self._config.width), np.float32)
        for start in range(0, len(order), size):
            examples = order[start : start + size]
            # With CLS a power of two, so that few lengths are compiled.
            length = min(2 ** max(len(each[examples[-1]]).bit_length(), 4) - 1, limit)
            tokens = np.zeros((size, length), token_type(self._config.vocabulary))
            for row, example in zip(tokens, examples, strict=False):
                row[: len(each[example])] = each[example]
            features[examples] = np.asarray(self._encode(self._weights, tokens))[: len(examples)]
        return features
