"""Scoring a finished run, on a split of its own data or on a new file."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wideattn.config.data import DataConfig
from wideattn.console import each_warning_once, progress, warn
from wideattn.data import archives, dataset, text
from wideattn.data.dataset import Split
from wideattn.errors import UserError
from wideattn.trained import files
from wideattn.trained.run import TrainedRun, chunked
from wideattn.training import evaluation
from wideattn.training.objectives import classification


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
    if not path.startswith(archives.TFDS):
        files.existing(path)
    config = config.model_copy(update={"path": path, "train_examples": None, "eval_examples": None})
    if run.task.continues_text:
        data = dataset.load(config)
        splits = data.splits.values()
        whole = replace(
            data.train,
            index=np.concatenate([split.index for split in splits]),
            examples=np.concatenate([split.examples for split in splits]),
            rows=np.concatenate([split.rows for split in splits]),
        )
        return {"file": path} | _of(run, whole)
    source = text.read(config, run.labels)
    if not source.size:
        raise UserError(f"{path} has no labelled text.")
    logits, labels, cut = [], [], 0
    with progress("Evaluating", source.size) as update:
        for chunk in chunked(source.examples):
            encoded = [run.encode(example.inputs) for example in chunk]
            logits.append(run.logits(run.padded(encoded)))
            labels += [example.label for example in chunk]
            cut += sum(max(map(len, one)) > config.length for one in encoded)
            update(len(labels))
    columns = classification.Classification().scores(jnp.concatenate(logits), jnp.array(labels))
    scores = classification.means(jax.device_get(columns), np.array(labels))
    return {"file": path, "examples": len(labels), "cut": cut} | scores


def _of(run: TrainedRun, split: Split) -> dict[str, Any]:
    with progress("Evaluating", len(split)) as update:
        scored = evaluation.score(
            run.programs, run.weights, split, run.study.compare.metric, update
        )
    return {"examples": len(split)} | scored.scores
