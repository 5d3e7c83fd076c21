"""Scoring a finished run, on a split of its own data or on a new file."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from wideattn.config.data import DataConfig
from wideattn.data import dataset, preparation
from wideattn.data.corpus import manifest, preparing
from wideattn.data.corpus.documents import documents
from wideattn.data.corpus.files import File, named_files
from wideattn.data.corpus.windows import Windows
from wideattn.data.examples import Split
from wideattn.data.readers import archives
from wideattn.data.splits import Keys
from wideattn.data.task import Target
from wideattn.data.tasks import corpus, text
from wideattn.data.tokens import subwords
from wideattn.inference import evaluation
from wideattn.objectives import classification
from wideattn.results import statistics
from wideattn.store import storage
from wideattn.system.console import each_warning_once, progress, say, warn
from wideattn.system.errors import UserError
from wideattn.trained import files
from wideattn.trained.run import TrainedRun, chunked, training_hashes

Evaluated = tuple[dict[str, Any], Float[np.ndarray, " examples"]]
"""The scores in all, and each example's by the run's metric."""


def on_split(run: TrainedRun, config: DataConfig, name: str) -> dict[str, Any]:
    scores, _ = _of(run, run.own_data(config).splits[name])
    metric = run.study.compare.metric
    recorded = run.result.get(f"{name}_{metric}")
    if recorded is not None and not math.isclose(recorded, scores[metric], rel_tol=1e-6):
        warn(
            f"the run recorded {recorded}, on {run.result['mesh']} of {run.result['device']} in "
            f"{run.result['dtype']}. Other hardware, meshes and batches round differently; "
            "a large gap means that the run's files have been changed."
        )
    return {"split": name} | scores


def on_file(run: TrainedRun, config: DataConfig, path: str) -> dict[str, Any]:
    return each_of_file(run, config, path)[0]


@each_warning_once()
def each_of_file(run: TrainedRun, config: DataConfig, path: str) -> Evaluated:
    """The rows of a labelled table, or a text's windows, but for what the run has trained on."""
    if not (path.startswith(archives.TFDS) or run.task.is_corpus):  # which may be a pattern
        files.existing(path)
    config = config.model_copy(update={"path": path, "train_examples": None, "eval_examples": None})
    recorded = training_hashes(run.folder)
    if recorded is None:
        warn(f"{run.name} has no record of its training texts, so {path} may hold some of them")
    known = np.zeros(0, np.uint64) if recorded is None else recorded
    scores, each = _on_unseen(run, config, path, known)
    return {"file": path} | scores | ({"in_train": None} if recorded is None else {}), each


def _on_unseen(run: TrainedRun, config: DataConfig, path: str, known: Keys) -> Evaluated:
    if run.target is Target.NEXT_TOKEN:
        unseen = _unseen_documents if run.task.is_corpus else _unseen_windows
        split, in_train = unseen(config, known)
        _check_unseen(run, path, len(split), in_train)
        scores, each = _of(run, split)
        return {"in_train": in_train} | scores, each
    source = text.read(config, run.labels)
    logits, labels, cut, in_train = [], list[int](), 0, 0
    trained_on = set(known.tolist())
    with progress("Evaluating", source.size) as update:
        for chunk in chunked(source.examples):
            new = [one for one in chunk if preparation.key_of_texts(one.inputs) not in trained_on]
            in_train += len(chunk) - len(new)
            encoded = [run.encode(example.inputs) for example in new]
            logits.append(run.logits(run.padded(encoded)))
            labels += [example.label for example in new]
            cut += sum(max(map(len, one)) > config.length for one in encoded)
            update(len(labels) + in_train)
    _check_unseen(run, path, len(labels), in_train)
    columns = run.inference.objective.scores(jnp.concatenate(logits), jnp.array(labels))
    scores = classification.means(jax.device_get(columns), np.array(labels))
    predictions = np.concatenate(logits).argmax(-1)
    each = statistics.of_predictions(np.array(labels), predictions, run.study.compare.metric)
    return {"examples": len(labels), "cut": cut, "in_train": in_train} | scores, each


def _unseen_documents(config: DataConfig, known: Keys) -> tuple[Split, int]:
    """The windows of the documents that are not `known`, and the number of the others."""
    path = corpus.path_of(config)
    if manifest.read(storage.path_of(path)):
        raise UserError(
            f"{path} is a prepared corpus, and --file takes documents. To score a split of the "
            f"run's own corpus, give --split and --set data.path={path}"
        )
    found, notes = named_files(path)
    for note in notes:
        warn(note)
    all_for_test = [File(file, "test") for file in found.values()]
    every = documents(all_for_test, config, subwords.of(config))
    text_keys = np.array([one.text_key for one in every], np.uint64)
    seen = text_keys[np.isin(text_keys, known)]
    prepared = preparing.from_files(all_for_test, config, without=seen.tolist())
    return Windows(prepared, "test", config, cap=None), len(seen)


def _unseen_windows(config: DataConfig, known: Keys) -> tuple[Split, int]:
    splits: list[Any] = list(dataset.load(config).splits.values())
    names = ("index", "places", "rows", "text_keys")
    joined = {name: np.concatenate([getattr(split, name) for split in splits]) for name in names}
    is_new = ~np.isin(joined["text_keys"], known)
    return replace(splits[0], **{n: x[is_new] for n, x in joined.items()}), int((~is_new).sum())


def _check_unseen(run: TrainedRun, path: str, unseen: int, in_train: int) -> None:
    if in_train and not unseen:
        raise UserError(
            f"{run.name} has trained on every text of {path}. For its score on those, give --split "
            "train."
        )
    if not unseen:
        raise UserError(f"{path} has no text to score.")
    if in_train:
        say(f"Left out: {in_train:,} examples of {path}, which are training texts of {run.name}")


def _of(run: TrainedRun, split: Split) -> Evaluated:
    metric = run.study.compare.metric
    with progress("Evaluating", len(split)) as update:
        scores, table = evaluation.score(run.inference, run.weights, split, metric, update)
    if metric in table:
        each = table[metric].to_numpy()
    else:
        each = statistics.of_predictions(split.labels, table.prediction.to_numpy(), metric)
    return {"examples": len(split)} | scores, each
