"""A classifier that learns a teacher's logits (Ba and Caruana, arXiv 1312.6184).

It is validated and tested on the true labels, as any classifier is.
"""

import io
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from etils import epath
from jaxtyping import Array, Float

from wideattn.classify.calibration import Calibrated
from wideattn.classify.transfer import Texts, TransferSet, transfer_set
from wideattn.config.sweep import Run
from wideattn.config.train import TrainConfig
from wideattn.data import dataset, padding
from wideattn.data.dataset import Dataset
from wideattn.data.examples import Batch, Examples
from wideattn.data.task import Target
from wideattn.data.tasks import task_of
from wideattn.inference import evaluation
from wideattn.model.dropout import Noise
from wideattn.model.transformer import Transformer
from wideattn.objectives.base import Place
from wideattn.parallel import hosts, stopping
from wideattn.results.teachers import best_on_validation, training_flops
from wideattn.store import storage
from wideattn.store.run_folder import TRAINING_HASHES, RunFolder, is_final
from wideattn.system.console import progress, some, warn
from wideattn.system.errors import InUse, NoTeacher, UserError
from wideattn.system.hashing import digest
from wideattn.trained import run as trained
from wideattn.trained.run import TrainedRun

_TEACHER_FILE = "teacher.json"  # in a student's folder: whom it learns from, and on which texts
_CHUNK = 4096  # texts, whose logits are one file

Logits = Float[np.ndarray, "examples classes"]


class Distillation(Calibrated):
    further_cost = (
        "The total leaves out the teacher's labelling, which takes its forward GFLOPs for each "
        "text. `wideattn prepare` counts the texts."
    )

    def of_an_example(self, length: int) -> dict[str, jax.ShapeDtypeStruct]:
        logits = jax.ShapeDtypeStruct((dataset.signature(self.data).classes,), np.float32)
        return super().of_an_example(length) | {"logits": logits}

    def training_losses(
        self, model: Transformer, batch: Batch, noise: Noise, config: TrainConfig
    ) -> dict[str, Float[Array, " batch"]]:
        # The variance is the squared error without a shift of all logits, which changes no answer.
        return {"loss": (model(batch["tokens"], noise) - batch["logits"]).var(-1)}

    def training_size(self, data: Dataset, train: TrainConfig) -> int:
        return len(transfer_set(data, train.augment))

    def warnings(self, data: Dataset, train: TrainConfig) -> list[str]:
        return transfer_set(data, train.augment).warnings

    def check(self, place: Place, afresh: Collection[str]) -> None:
        _check(place, afresh)

    def prepared(self, place: Place, devices: list[Any]) -> tuple[Dataset, dict[str, Any]]:
        run, data, study, _ = place
        if not (teacher := hosts.on_main(lambda: _teacher_of(place))):
            raise NoTeacher(f"no teacher: no run of {run.study.train.teacher} is done")
        texts = transfer_set(data, run.study.train.augment)
        key, facts = hosts.on_main(lambda: _begin(run, study.run(run), teacher, texts))
        logits = _logits(teacher, texts, study.path / "teaching" / key, devices)
        order = [teacher.record()["data"]["labels"].index(label) for label in data.labels]
        is_balanced = run.study.train.class_weight == "balanced"
        return replace(data, train=texts.split(logits[:, order], is_balanced)), {"teacher": facts}


def _check(place: Place, afresh: Collection[str]) -> None:
    """Refuses a student whose texts or teacher will not do. It trains and labels nothing."""
    run, data, study, candidates = place
    folder, train = study.run(run), run.study.train
    if train.teacher_shape and not candidates:
        raise UserError(
            f"{run.name} learns from {train.teacher_shape}, another run of the study. Train that "
            "first, and give its folder as train.teacher, or call `compare`."
        )
    texts = transfer_set(data, train.augment)
    file = folder.path / _TEACHER_FILE
    learned_from = storage.read_json(file) if run.name not in afresh and file.exists() else None
    way_out = f"Restore them, choose another --out, or --rerun {run.name}"
    if learned_from and learned_from["texts"] != texts.fingerprint:
        raise UserError(f"{folder.path} learned from other extra or unlabelled texts. {way_out}")
    if train.teacher_shape:
        if learned_from and any(one.name in afresh for one in candidates):
            warn(f"{run.name} keeps what it learned from its teacher's earlier run; --rerun it too")
        return
    teacher = RunFolder(storage.path_of(str(train.teacher)))
    if learned_from and is_final(folder.result()) and not teacher.started:  # it is needed no more
        return
    _check_can_teach(teacher, data)
    if learned_from and learned_from["teacher"] != _key_of(teacher):
        raise UserError(f"{folder.path} learned from other weights than {teacher.path}. {way_out}")


def _key_of(teacher: RunFolder) -> str:
    """A hash that stays the same wherever a finished run is moved."""
    return digest(teacher.result(), teacher.record()["data"]["fingerprint"])


def _check_can_teach(teacher: RunFolder, data: Dataset) -> None:
    try:
        record, _ = trained.finished(teacher)
    except UserError as error:
        raise UserError(f"train.teacher is a shape of the study, or a run: {error}") from None
    config, name = teacher.study().data, f"The teacher {teacher.path}"
    task, labels = task_of(config.task), record["data"]["labels"]
    if not (task.text and task.target(config) is Target.LABEL):
        raise UserError(f"{name} does not classify texts.")
    if task.declared_signature(config).inputs != data.texts_an_example:
        raise UserError(f"{name} and its student must both read single texts, or both pairs.")
    if others := sorted(set(labels) ^ set(data.labels)):
        raise UserError(f"{name} has other classes than this data: only one has {some(others)}.")
    if (seen := trained.training_hashes(teacher)) is None:
        raise UserError(
            f"{name} has no record of its training texts, and its data is gone, so it may know "
            "the test texts. Restore its data, or train it again."
        )
    # A benchmark's own copies of held-out texts are no fault of the teacher's.
    beyond = np.setdiff1d(seen, data.train.text_keys)
    for split in ("test", "validation"):
        if count := np.isin(data.splits[split].text_keys, beyond).sum():
            raise UserError(
                f"{name} has trained on {count:,} of this study's {split} texts, so a student's "
                "score would not be blind. Give both the same files and data.seed."
            )


def _teacher_of(place: Place) -> RunFolder | None:
    """Of several learning rates, the best on validation. None if no run of it is done."""
    study = place.run.study
    if not study.train.teacher_shape:
        return RunFolder(storage.path_of(str(study.train.teacher)))
    candidates = {one.name: place.folder.run(one) for one in place.prerequisites}
    results = {name: folder.result() for name, folder in candidates.items()}
    best = best_on_validation(results, study.compare.metric)
    return candidates[best] if best else None


def _begin(
    run: Run, folder: RunFolder, teacher: RunFolder, texts: TransferSet
) -> tuple[str, dict[str, Any]]:
    """Records the teacher and the texts in the student's folder. Returns its key and its facts."""
    record, result = trained.finished(teacher)
    key, file = _key_of(teacher), folder.path / _TEACHER_FILE
    learned_from = {"teacher": key, "texts": texts.fingerprint}
    if folder.saved_step() and file.exists() and storage.read_json(file) != learned_from:
        raise UserError(
            f"{run.name} began with another teacher than {teacher.path} is now. Restore that "
            f"run, or train the student afresh with --rerun {run.name}"
        )
    storage.write_json(file, learned_from)
    # What the teacher has seen reaches the student too.
    seen = np.union1d(texts.rows()["digest"], np.asarray(trained.training_hashes(teacher)))
    storage.write(folder.path / TRAINING_HASHES, seen.astype("<u8").tobytes())

    kinds = sum((Counter({kind: count}) for kind, count in texts.parts), Counter[str]())
    scored_alike = record["data"]["scored"] == texts.data.scored
    return key, {
        "run": storage.absolute(teacher.path).name,
        "test": result.get(f"test_{run.study.compare.metric}") if scored_alike else None,
        "texts": dict(kinds),
        "training_flops": training_flops(result),
        "labelling_flops": float(len(texts) * result["forward_flops"]),
    }


def _logits(teacher: RunFolder, texts: TransferSet, kept: epath.Path, devices: list[Any]) -> Logits:
    """The teacher's logits, which are computed once and `kept`. Workers share the work."""
    opened = cache(lambda: TrainedRun(teacher, devices))
    found: dict[int, Logits] = {}
    title = f"{teacher.name} labels texts"
    with stopping.deferred() as check, progress(title, len(texts)) as update:
        for wait in (False, True):  # first those chunks that no other worker has in hand
            for number, chunk in enumerate(texts.chunks(_CHUNK)):
                file = kept / digest(chunk) / "logits.npy"
                with ExitStack() as held:
                    if number in found or not hosts.on_main(partial(_locks, held, file, wait)):
                        continue
                    if hosts.on_main(file.exists):
                        found[number] = _read(file)
                    else:
                        found[number] = _labelled(opened(), chunk, check)
                        hosts.on_main(partial(_write, file, found[number]))
                update(sum(map(len, found.values())))
    return np.concatenate([found[number] for number in sorted(found)])


def _locks(held: ExitStack, file: epath.Path, wait: bool) -> bool:
    try:
        held.enter_context(storage.locked(file.parent, wait))
    except InUse:
        return False
    return True


def _labelled(teacher: TrainedRun, chunk: Sequence[Texts], check: Callable[[], None]) -> Logits:
    encoded = list(map(teacher.encode, chunk))
    tokens, padded = teacher.padded(encoded), padding.closely(teacher.architecture.length)
    lengths = np.array([max(map(len, sides)) for sides in encoded])

    def read(examples: Examples, length: int) -> np.ndarray:
        check()
        return tokens[examples, ..., :length]

    return evaluation.class_logits(teacher.inference, teacher.frozen, read, lengths, padded=padded)


def _write(file: epath.Path, logits: Logits) -> None:
    content = io.BytesIO()
    np.save(content, logits)
    storage.write(file, content.getvalue())


def _read(file: epath.Path) -> Logits:
    try:
        return np.load(io.BytesIO(file.read_bytes()))
    except (OSError, ValueError, EOFError):
        raise UserError(f"{file} is damaged. Delete it, and the teacher labels again.") from None
