"""An ONNX export's files, checked against the run before any is written.

- `model.onnx`: The function from `tokens`, int64 `[batch, n]`, to `logits`, in float32 and with the
  fast readout, for any batch size and any n up to `data.length`. Pairs are `[batch, 2, n]`, unless
  the model is pretrained. A linear baseline takes the numbers of a text's features as `tokens`, and
  their `values`.
- `config.json`: The labels in the order of the logits, how texts are read, the temperature and the
  threshold.
- `predict.py`, `tokenizer.json`: For classifiers of texts. A model of bytes needs no tokeniser.
- `terms.json`: For a linear baseline, the terms that `predict.py` counts.
"""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import onnxruntime
from etils import epath
from scipy.special import softmax

from wideattn.classify.baselines.base import Bag
from wideattn.classify.onnx import predict
from wideattn.classify.onnx.graph import Graph
from wideattn.classify.onnx.model import BLOCKS, onnx_model
from wideattn.config.data import DataConfig
from wideattn.data.dataset import Dataset
from wideattn.data.task import Target
from wideattn.data.tasks import table_rows, task_of
from wideattn.data.tokens.encoders import EncoderTokeniser
from wideattn.data.tokens.tokenisers import RESERVED, UNKNOWN, Tokeniser, Words
from wideattn.model.attention import traits_of
from wideattn.model.transformer import Transformer
from wideattn.model.weights import Blueprint
from wideattn.store.owned import write_export
from wideattn.system.errors import UserError
from wideattn.trained.run import TrainedRun

_TOLERANCE = 1e-4  # in a probability
_MOST_BYTES = 2**31
# What `\w` means in the regex module, which differs in the library that tokenizers uses.
_WORD = r"[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}]+"
_AWKWARD = (" Why isn't my CARD here?\n", "Cafe\u0301 Straße 你好 हिन्दी 🙂 x² [SEP]", "")


class Export(NamedTuple):
    files: dict[str, bytes]
    config: dict[str, Any]

    def classifier(self) -> predict.Classifier:
        """The export as its users will load it."""
        with tempfile.TemporaryDirectory() as folder:
            write_export(epath.Path(folder), *self)
            return predict.Classifier(folder)


def export(
    run: TrainedRun, out: epath.Path, calibrated: bool = False, abstain_below: float = 0
) -> list[str]:
    """The names of the files written."""
    return write_export(out, *of_run(run, calibrated, abstain_below))


def of_run(run: TrainedRun, calibrated: bool, abstain_below: float) -> Export:
    _check_can_export(run)
    config = _config(run.study.data, run.labels, run.tokeniser) | {"abstain_below": abstain_below}
    config["temperature"] = run.temperature_for(calibrated, abstain_below)
    exact = Blueprint(run.architecture.model_copy(update={"dtype": "float32"})).model(run.weights)
    made = Export({"model.onnx": onnx_model(exact)}, config)
    _check_logits(run, exact, made.files["model.onnx"])
    if has_script(run):
        made.files.update(_script(run.tokeniser))
        _check_tokens(run, made.classifier())
    return made


def of_baseline(model: Transformer | Bag, data: Dataset) -> Export:
    own_words = model.words if isinstance(model, Bag) else None
    tokeniser = own_words or data.task.tokeniser(data.config, data.words)
    config = _config(data.config, data.labels, tokeniser)
    if isinstance(model, Transformer):
        return Export({"model.onnx": onnx_model(model)} | _script(tokeniser), config)
    if own_words:
        config |= {"tokens": "word", "length": None, "lower": True}
    g = Graph()
    weighted = g.MatMul(g.Unsqueeze("values", [1]), g.Gather(model.weights, "tokens"))
    logits, shape = g.Add(g.Squeeze(weighted, [1]), model.bias), ["batch", "features"]
    files = {
        "model.onnx": g.model(shape, logits, ["batch", len(data.labels)], has_values=True),
        "terms.json": json.dumps([block._asdict() for block in model.blocks]).encode(),
    }
    return Export(files | _script(tokeniser), config | {"terms": True})


def _check_can_export(run: TrainedRun) -> None:
    config, instead = run.architecture, "--format jax takes every model."
    if not traits_of(config).is_softmax:
        raise UserError(
            f"An ONNX export needs softmax attention, and {run.name} has {config.attention}. "
            + instead
        )
    if config.qk_norm:
        raise UserError(f"model.qk_norm has no form in ONNX. {instead}")
    if config.block not in BLOCKS:
        raise UserError(f"The block {config.block} has no form in ONNX. {instead}")
    if sum(x.nbytes for x in run.weights.values()) > _MOST_BYTES:
        raise UserError(f"{run.name} is over 2 GB, which one ONNX file cannot hold.")


def has_script(run: TrainedRun) -> bool:
    """The script classifies texts, and cannot run the cleaning of a user's own task."""
    task = run.task
    return (
        bool(task.text) and run.target is Target.LABEL and task.clean in (str, table_rows.cleaned)
    )


def _config(data: DataConfig, labels: list[str], tokeniser: Tokeniser) -> dict[str, Any]:
    task = task_of(data.task)
    return {
        "task": data.task,
        "labels": labels,
        "texts": task.declared_signature(data).inputs,
        "tokens": task.tokens(data),
        "length": data.positions,
        "separator": tokeniser.separator,
        "separators_between": tokeniser.between,
        "blank_tokens": [one for one in (tokeniser.separator, tokeniser.unknown) if one],
        "normalise": task.clean is table_rows.cleaned,
        "lowercase": data.lowercase,
        "temperature": 1.0,
        "abstain_below": 0,
    }


def _script(tokeniser: Tokeniser) -> dict[str, bytes]:
    """predict.py, and the tokenizer.json that it needs for anything but bytes."""
    files = {"predict.py": Path(predict.__file__).read_bytes()}
    if isinstance(tokeniser, EncoderTokeniser):
        files["tokenizer.json"] = tokeniser.definition.encode()
    elif isinstance(tokeniser, Words):
        ids = {word: index for index, word in enumerate(tokeniser.vocabulary())}
        split = {
            "type": "Split",
            "pattern": {"Regex": _WORD},
            "behavior": "Removed",
            "invert": True,
        }
        words = {"type": "WordLevel", "vocab": ids, "unk_token": RESERVED[UNKNOWN]}
        parts = {"version": "1.0", "added_tokens": [], "pre_tokenizer": split, "model": words}
        files["tokenizer.json"] = json.dumps(parts).encode()
    return files


def _check_logits(run: TrainedRun, exact: Any, content: bytes) -> None:
    """Refuses an export whose logits differ, at two batch sizes and lengths with padding."""
    config, session = run.architecture, onnxruntime.InferenceSession(content)
    rng = np.random.default_rng(0)
    for batch, length in ((1, min(config.length, 1024)), (3, min(config.length, 9))):
        tokens = rng.integers(1, config.vocabulary, config.tokens_shape(batch, length))
        tokens[1:, ..., length // 2 + 1 :] = 0
        with jax.default_matmul_precision("highest"):
            expected = softmax(np.asarray(jax.jit(lambda m, x: m(x))(exact, tokens)), -1)
        found = softmax(session.run(None, {"tokens": tokens})[0], -1)
        gap = abs(found - expected)[tokens != 0 if config.pool == "none" else ...].max()
        if not gap <= _TOLERANCE:
            raise UserError(_differs(run, f"gives a probability that is {gap:.2g} off"))


def _check_tokens(run: TrainedRun, classifier: predict.Classifier) -> None:
    words = " ".join((run.words or ["long"])[-200:])
    for one in (*_AWKWARD, words, "a b " * run.architecture.length):
        given = [one, _AWKWARD[0]][: run.inputs]
        expected = [side[: run.architecture.length].tolist() for side in run.encode(given)]
        if classifier.encode(given) != expected:
            raise UserError(_differs(run, f"reads {one[:40]!r} as other tokens"))


def _differs(run: TrainedRun, fault: str) -> str:
    return f"The ONNX export of {run.name} {fault}, so nothing was written. Use --format jax."
