"""A finished run in forms that need no wideattn."""

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from etils import epath

from wideattn import storage
from wideattn.data.listops_generator import SYMBOLS
from wideattn.model.weights import Blueprint
from wideattn.trained.run import TrainedRun


def export(run: TrainedRun, out: epath.Path) -> list[str]:
    """The names of the files written."""
    a = run.architecture.model_copy(
        update={"platform": "cpu", "dtype": "float32", "kernel": "blocked"}
    )
    weights = {name: np.ascontiguousarray(x) for name, x in jax.device_get(run.weights).items()}

    def logits(tokens: jax.Array) -> jax.Array:
        # An example at a time, so that the batch can have any size.
        model = Blueprint(a).model(jax.tree.map(jnp.asarray, weights))
        return jax.lax.map(lambda one: model(one[None])[0], tokens)

    shape = (*jax.export.symbolic_shape("batch"), *[2] * (a.inputs == 2), a.length)
    exported = jax.export.export(jax.jit(logits), platforms=["cpu"])(
        jax.ShapeDtypeStruct(shape, np.int32)
    )
    files = {
        "model.safetensors": safetensors.numpy.save(weights),
        "model.jaxexport": bytes(exported.serialize()),
    }
    for name, content in files.items():
        storage.write(out / name, content)
    facts = {"task": run.study.data.task, "labels": run.labels, "architecture": a.model_dump()}
    storage.write_json(out / "config.json", facts)
    storage.write_json(out / "vocabulary.json", _vocabulary(run))
    return [*files, "config.json", "vocabulary.json"]


def _vocabulary(run: TrainedRun) -> list[str]:
    """By id. Bytes, pixels, nodes and a group's elements are their numbers."""
    if run.study.data.task == "listops":
        return list(SYMBOLS)
    return run.words or ["<pad>", *map(str, range(run.architecture.vocabulary - 1))]
