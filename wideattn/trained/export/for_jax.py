"""The export for JAX: the weights, and a serialised function from tokens to logits.

- `model.jaxexport`: The function from tokens to logits, weights included, for a CPU in float32. It
  takes int32 `[batch, data.length]`, or `[batch, 2, data.length]` for pairs, at any batch size. A
  chain adds to the length. A model with a target at every position gives logits at each.
- `model.safetensors`: The weights, in float32. Those of blocks have a leading layer axis.
- `config.json`: The task, the label names in the order of the logits, and the architecture.
- `vocabulary.json`: Tokens by id. 0 is padding, a byte is its value plus 1, and an unknown word is
  1.
- `tokenizer.json`: The tokeniser of a corpus, to whose ids you add 1. Or that of a pretrained
  model, whose `[CLS]` you leave out, since the model adds it. Where that pads with another id than
  0, as RoBERTa's does, the two have changed places, here and in an ONNX export.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from etils import epath

from wideattn.data.task import Target
from wideattn.data.tokens.encoders import EncoderTokeniser
from wideattn.data.tokens.subwords import Subwords
from wideattn.hf import hub
from wideattn.model.weights import Blueprint
from wideattn.store.owned import write_export
from wideattn.trained.run import TrainedRun


def export(run: TrainedRun, out: epath.Path) -> list[str]:
    """Writes the export, and returns the names of its files."""
    config = run.architecture.model_copy(update={"dtype": "float32"})
    weights = {name: np.ascontiguousarray(x) for name, x in jax.device_get(run.weights).items()}

    def logits(tokens: jax.Array) -> jax.Array:
        # An example at a time, so that the batch can have any size.
        model = Blueprint(config).model(jax.tree.map(jnp.asarray, weights))
        return jax.lax.map(lambda one: model(one[None])[0], tokens)

    shape = (*jax.export.symbolic_shape("batch"), *config.tokens_shape(1, config.length)[1:])
    exported = jax.export.export(jax.jit(logits), platforms=["cpu"])(
        jax.ShapeDtypeStruct(shape, np.int32)
    )
    files = {
        "model.safetensors": safetensors.numpy.save(weights),
        "model.jaxexport": bytes(exported.serialize()),
    }
    if isinstance(run.tokeniser, EncoderTokeniser) and run.tokeniser.table.padding:
        files[hub.TOKENISER] = run.tokeniser.definition.encode()  # which has our ids
    elif isinstance(run.tokeniser, Subwords):
        files[hub.TOKENISER] = run.tokeniser.for_export().encode()
    elif run.study.data.tokeniser:
        files[hub.TOKENISER] = (run.folder.path / hub.TOKENISER).read_bytes()
    files["vocabulary.json"] = json.dumps(_vocabulary(run), indent=1).encode() + b"\n"
    facts = {"task": run.study.data.task, "labels": run.labels, "architecture": config.model_dump()}
    return write_export(out, files, facts)


def _vocabulary(run: TrainedRun) -> list[str]:
    """The name of each token. Bytes, pixels, nodes and a group's elements are their numbers."""
    if run.task.symbols:
        return list(run.task.symbols)
    if run.target is Target.CHAIN:
        return ["<pad>", *run.labels, "<chain>"]
    if run.task.text:
        return run.tokeniser.vocabulary()
    return ["<pad>", *map(str, range(run.architecture.vocabulary - 1))]
