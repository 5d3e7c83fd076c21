"""Scoring a finished run, on a split of its own data or on a new file."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wideattn.config.data import DataConfig
from wideattn.data import dataset, preparation
from wideattn.data.corpus import manifest, preparing
from wideattn.data.corpus.files import File, files_of
from wideattn.data.corpus.windows import Windows
from wideattn.data.examples import Split
from wideattn.data.readers import archives
from wideattn.data.splits import Keys
from wideattn.data.task import Target
from wideattn.data.tasks import corpus, text
from wideattn.inference import evaluation
from wideattn.objectives import classification
from wideattn.store import storage
from wideattn.system.console import each_warning_once, progress, warn
from wideattn.system.errors import UserError
from wideattn.trained import files
from wideattn.trained.run import TrainedRun, chunked, training_hashes


def on_split(run: TrainedRun, config: DataConfig, name: str) -> dict[str, Any]:
    scores = _of(run, run.own_data(config).splits[name])
    metric = run.study.compare.metric
    recorded = run.result.get(f"{name}_{metric}")
    if recorded is not None and not math.isclose(recorded, scores[metric], rel_tol=1e-6):
        warn(
            f"the run recorded {recorded}, on {run.result['mesh']} of {run.result['device']} in "
            f"{run.result['dtype']}. Other hardware, meshes and batches round differently; "
            "a large gap means that the run's files have been changed."
        )
    return {"split": name} | scores


@each_warning_once()
def on_file(run: TrainedRun, config: DataConfig, path: str) -> dict[str, Any]:
    """Every row of a labelled table, or for a language model every window of a text."""
    if not (path.startswith(archives.TFDS) or run.task.is_corpus):  # which may be a pattern
        files.existing(path)
    config = config.model_copy(update={"path": path, "train_examples": None, "eval_examples": None})
    if run.target is Target.NEXT_TOKEN:
        whole = _every_document(config) if run.task.is_corpus else _every_window(config)
        return {"file": path, "in_train": _in_train(run, whole.essences, path)} | _of(run, whole)
    source = text.read(config, run.labels)
    if not source.size:
        raise UserError(f"{path} has no labelled text.")
    logits, labels, essences, cut = [], [], [], 0
    with progress("Evaluating", source.size) as update:
        for chunk in chunked(source.examples):
            encoded = [run.encode(example.inputs) for example in chunk]
            logits.append(run.logits(run.padded(encoded)))
            labels += [example.label for example in chunk]
            essences += [preparation.essence_hash(example.inputs) for example in chunk]
            cut += sum(max(map(len, one)) > config.length for one in encoded)
            update(len(labels))
    columns = run.inference.objective.scores(jnp.concatenate(logits), jnp.array(labels))
    scores = classification.means(jax.device_get(columns), np.array(labels))
    in_train = _in_train(run, np.array(essences, np.uint64), path)
    return {"file": path, "examples": len(labels), "cut": cut, "in_train": in_train} | scores


def _every_document(config: DataConfig) -> Split:
    path = corpus.path_of(config)
    if manifest.read(storage.path_of(path)):
        raise UserError(
            f"{path} is a prepared corpus, and --file takes documents. To score a split of the "
            f"run's own corpus, give --split and --set data.path={path}"
        )
    all_for_test = [File(file.path, "test") for file in files_of(path)]
    whole = Windows(preparing.from_files(all_for_test, config), "test", config.length, cap=None)
    if not len(whole):
        raise UserError(f"{config.path} has no text.")
    return whole


def _every_window(config: DataConfig) -> Split:
    splits: list[Any] = list(dataset.load(config).splits.values())
    names = ("index", "places", "rows", "essences")
    joined = {name: np.concatenate([getattr(split, name) for split in splits]) for name in names}
    return replace(splits[0], **joined)


def _in_train(run: TrainedRun, essences: Keys, path: str) -> int | None:
    """How many of a file's examples the run has trained on, with a warning if any."""
    if (trained_on := training_hashes(run.folder)) is None:
        warn(f"{run.name} has no record of its training texts, so {path} may hold some of them")
        return None
    if count := int(np.isin(essences, trained_on).sum()):
        warn(
            f"{count:,} of the {len(essences):,} examples in {path} are training texts of "
            f"{run.name}, but for spacing and letter case, so these scores are flattered"
        )
    return count


def _of(run: TrainedRun, split: Split) -> dict[str, Any]:
    with progress("Evaluating", len(split)) as update:
        scored = evaluation.score(
            run.inference, run.weights, split, run.study.compare.metric, update
        )
    return {"examples": len(split)} | scored.scores
