"""A run's folder. It stands alone, and can be read without JAX.

- `config.toml`: The run as a study of its own.
- `run.json`: `format_version`, the fingerprints of the data and of its held-out examples, the label
  names, what reading changed or left out, every version of the `code` that trained it, its `dtype`,
  library versions, and a pretrained checkpoint's commit and hash.
- `metrics.jsonl`: A row a step: `loss` in nats, `learning_rate`, `gradient_norm` before clipping,
  with denoising `token_loss`, and validation scores. `tokens_per_second` leaves out padding, and is
  the mean since the last validation or checkpoint. TensorBoard's events stand beside it.
- `predictions.csv`: A row a test example: `example`, its label, the prediction, its probability,
  and that probability `calibrated`; or with a target at every position, its mean scores, and if it
  is reshaped its `divergence` from the source and its `agreement`. `example` counts from 0 in its
  own file, skipped rows included, so it is the row's index in pandas. Shards count as one table.
  For IMDb and generated data it counts the prepared data, and for Pathfinder the metadata.
- `result.json`: Scores, the temperature and a language model's probes, or the reason for failure,
  and the processor's model. A reshaped model's has `reshaping`, with the method that was chosen and
  the source's layers that each new one stands for. It is written last.
- `progress.json`: The step and the speed, every 2 seconds, or every 15 in a bucket. No result
  depends on it.
- `training-hashes.bin`: Eight bytes for each training text, by which `evaluate --file` knows it.
- `vocabulary.json`, `tokenizer.json`, `tokenizer_config.json`: The words, or the tokeniser and the
  token that ends a document, if it does not read bytes.
- `pretrained.json`: Of a pretrained language model, what its exports keep: the longest context, the
  tokeniser's own files, and any chat template.
- `teacher.json`: The fingerprints of a student's teacher and texts.
- `checkpoints/`: One Orbax checkpoint, with the latest state and the best weights.
- `stable/`: The checkpoint from which a longer run of a ladder branches off.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
from etils import epath

from wideattn.config.schema import Study
from wideattn.store import migrate, owned, provenance, storage, stored_study
from wideattn.store.migrate import FORMAT_VERSION
from wideattn.store.provenance import Code
from wideattn.system.errors import DoesNotFit, NoTeacher, UserError

TRAINING_HASHES = "training-hashes.bin"
"""Eight bytes for each training text, which recognise it and do not reveal it."""
PRETRAINED = "pretrained.json"
_OF_SOME_RUNS = (
    *(TRAINING_HASHES, PRETRAINED),
    *("vocabulary.json", "tokenizer.json", "tokenizer_config.json"),
)
# In the order of their removal, so that a crash leaves no false claim. The folder may hold others.
_OWN = (
    *("result.json", "stable/metrics.jsonl", "stable/checkpoints/[0-9]*", "checkpoints/[0-9]*"),
    *("metrics.jsonl", "events.out.tfevents.*", "predictions.csv", "progress.json", "teacher.json"),
    *(*_OF_SOME_RUNS, "run.json", "config.toml"),
)


def is_final(result: dict | None) -> bool:
    """What did not fit may fit here, a teacher too. What diverged would diverge again."""
    return result is not None and result.get("failure") not in (
        DoesNotFit.__name__,
        NoTeacher.__name__,
    )


@dataclass(frozen=True)
class RunFolder:
    path: epath.Path

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def checkpoints(self) -> epath.Path:
        return self.path / "checkpoints"

    @property
    def stable(self) -> "RunFolder":
        """The run as it was before its rate fell. Its metrics are written after its checkpoint."""
        return RunFolder(self.path / "stable")

    @property
    def metrics_file(self) -> epath.Path:
        return self.path / "metrics.jsonl"

    @property
    def progress_file(self) -> epath.Path:
        return self.path / "progress.json"

    @property
    def started(self) -> bool:
        return (self.path / "run.json").exists()

    def locked(self) -> AbstractContextManager[None]:
        return storage.locked(self.path, wait=False)

    def check_is_ours(self) -> None:
        """Refuses a folder that has files of a run's names, though no run was begun in it."""
        config = self.path / "config.toml"  # the first to be written, and the last to go
        if config.is_file() and stored_study.is_whole(config.read_bytes()):
            return
        if not self.path.is_dir() or not (found := self._own_entries()):
            return
        record = self.path / "run.json"
        if not (record.is_file() and b'"format_version"' in record.read_bytes()):
            raise UserError(
                f"{found[0]} is not from `wideattn compare`, so nothing was written over. Move it "
                "away, or choose another --out."
            )

    def _own_entries(self) -> list[epath.Path]:
        names: tuple[str, ...] = _OWN
        with suppress(UserError):  # without a record, they are known by their names alone
            if (written := self.record()["files"]) is not None:
                names = tuple(n for n in _OWN if n in written or n not in _OF_SOME_RUNS)
        found = (entry for name in names for entry in self.path.glob(name))
        # Orbax names a checkpoint by its step, with a suffix until it is whole.
        return [one for one in found if one.is_dir() or one.parent.name != "checkpoints"]

    def clear(self) -> None:
        """Removes the run and its exports, and leaves what else the user keeps here."""
        for export in list(self.path.glob("export*")):
            owned.remove_export(export)
        for entry in self._own_entries():
            storage.remove(entry)

    def begin(
        self,
        study: Study,
        data: dict[str, Any],
        code: Sequence[Code],
        dtype: str,
        files: Mapping[str, str | bytes] = {},
    ) -> None:
        """The record's `code` lists every version of the code that has trained the run."""
        resumes = self.started and self.saved_step()
        versions = [*(self.record()["code"] if resumes else []), *code]
        storage.write(self.path / "config.toml", stored_study.text_of(study))
        for name, content in files.items():
            storage.write(self.path / name, content)
        pretrained = study.model.model_dump(include={"pretrained", "revision", "sha256"})
        storage.write_json(
            self.path / "run.json",
            {
                "format_version": FORMAT_VERSION,
                "code": [one for at, one in enumerate(versions) if one not in versions[:at]],
                "dtype": dtype,
                "files": list(files),
                "versions": provenance.versions(),
                "data": data,
                **(pretrained if study.model.pretrained else {}),
            },
        )

    def record(self) -> dict[str, Any]:
        record = storage.read_json(self.path / "run.json")
        if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
            raise UserError(f"{self.path / 'run.json'} is damaged: it has no format_version.")
        migrate.check_format(record["format_version"], self.path)
        try:
            return migrate.record(record, self.path, self.study)
        except (KeyError, TypeError) as error:
            raise UserError(f"{self.path / 'run.json'} is damaged: it lacks {error}.") from None

    def study(self) -> Study:
        if not (file := self.path / "config.toml").exists():
            raise UserError(f"{self.path} is damaged: it has no config.toml.")
        return stored_study.read(file)

    def finish(self, result: dict[str, Any]) -> None:
        """Writes the result. It comes last, so a run with a result has everything else."""
        storage.write_json(self.path / "result.json", {"format_version": FORMAT_VERSION} | result)

    def reopen(self) -> None:
        storage.remove(self.path / "result.json")

    def result(self) -> dict[str, Any] | None:
        file = self.path / "result.json"
        if not file.exists():
            return None
        if not isinstance(found := storage.read_json(file), dict):
            raise UserError(f"{file} is damaged: it is not a JSON object.")
        return migrate.result(found, self.study)

    def metrics(self) -> list[dict[str, Any]]:
        if not self.metrics_file.exists():
            return []
        with storage.reading(self.metrics_file) as file:
            return [json.loads(line) for line in file]

    def write_metrics(self, rows: Sequence[Mapping[str, Any]]) -> None:
        storage.write(self.metrics_file, "".join(json.dumps(row) + "\n" for row in rows))

    def saved_step(self) -> int:
        """The step of the latest checkpoint, or 0."""
        if not self.checkpoints.exists():
            return 0
        # A local checkpoint has a longer name until it is whole.
        names = [entry.name for entry in self.checkpoints.iterdir()]
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def write_predictions(self, table: pd.DataFrame) -> None:
        storage.write_csv(self.path / "predictions.csv", table)

    def predictions(self) -> pd.DataFrame:
        examples = self.record()["data"]["examples"]["test"]
        return storage.read_csv(self.path / "predictions.csv", rows=examples)
