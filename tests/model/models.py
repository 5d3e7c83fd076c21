"""Small models with every weight random, so that no zero or one hides a term."""

import jax
import numpy as np

from wideattn.model.architecture import Architecture
from wideattn.model.dropout import Noise
from wideattn.model.execution import PLAIN
from wideattn.model.weights import Blueprint

SMALL = {
    **{"layers": 2, "heads": 3, "width": 16, "head_dim": 4, "mlp_dim": 24, "classifier_dim": 12},
    **{"vocabulary": 11, "classes": 3, "length": 40, "dtype": "float32"},
}


def architecture(**changes):
    head = "per-position" if changes.get("pool") == "none" else "classifier"
    head = "pair" if changes.get("inputs") == 2 else head
    return Architecture.model_validate(SMALL | {"head": head} | changes)


def random_weights(a):
    rng = np.random.default_rng(0)
    blueprint = Blueprint(a)
    shapes = jax.eval_shape(blueprint.initial, 0)
    patterns = shapes.keys() - blueprint.trainable
    drawn = jax.jit(lambda: {name: blueprint.initial(0)[name] for name in patterns})()
    return drawn | {
        name: (0.3 * rng.normal(size=x.shape) + name.endswith("scale")).astype(np.float32)
        for name, x in shapes.items()
        if name not in patterns
    }


def tokens_of(lengths, n=None, vocabulary=11):
    tokens = np.random.default_rng(1).integers(1, vocabulary, (len(lengths), max(lengths)))
    tokens *= np.arange(max(lengths)) < np.array(lengths)[:, None]
    return np.pad(tokens, ((0, 0), (0, (n or max(lengths)) - max(lengths)))).astype(np.int32)


def logits(a, weights, tokens):
    return jax.jit(lambda w, t: Blueprint(a).model(w)(t))(weights, tokens)


def logits_and_gradients(a, weights, tokens, noise=None, execution=PLAIN):
    blueprint = Blueprint(a, execution)

    def loss(trainable):
        out = blueprint.model(weights | trainable)(tokens, noise or Noise())
        return jax.nn.log_softmax(out)[:, 0].mean(), out

    trainable = {name: weights[name] for name in blueprint.trainable}
    gradients, out = jax.jit(jax.grad(loss, has_aux=True))(trainable)
    return out, gradients


def assert_close(actual, expected, tolerance=2e-5):
    def check(path, x, y):
        np.testing.assert_allclose(x, y, rtol=10 * tolerance, atol=tolerance, err_msg=str(path))

    jax.tree.map_with_path(check, actual, expected)
