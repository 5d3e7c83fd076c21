"""A run's folder. It stands alone, and can be read without JAX.

- `config.toml`: The run as a study of its own.
- `run.json`: `format_version`, the fingerprints of the data and of its held-out examples, the label
  names, code hashes, library versions, and a pretrained checkpoint's commit and hash.
- `metrics.jsonl`: A row a step: `loss` in nats, `learning_rate`, `gradient_norm` before clipping,
  with denoising `token_loss`, and validation scores. TensorBoard's events stand beside it.
- `predictions.csv`: A row a test example: `example`, its label, the prediction, its probability,
  and that probability `calibrated`; or with a target at every position, its mean scores. `example`
  counts from 0 in its own file, skipped rows included, so it is the row's index in pandas. Shards
  count as one table. For IMDb and generated data it counts the prepared data, and for Pathfinder
  the metadata.
- `result.json`: Scores and the temperature, or the reason for failure, and the processor's model.
  It is written last.
- `progress.json`: The step and the speed, every 2 seconds, or every 15 in a bucket. No result
  depends on it.
- `training-hashes.bin`: Eight bytes for each training text, by which `evaluate --file` knows it.
- `vocabulary.json`, `tokenizer.json`: The words or the tokeniser, if it does not read bytes.
- `teacher.json`: The fingerprints of a student's teacher and texts.
- `checkpoints/`: One Orbax checkpoint, with the latest state and the best weights.
- `stable/`: The checkpoint from which a longer run of a ladder branches off.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import pandas as pd
from etils import epath

from wideattn.config.loading import stored_study
from wideattn.config.printing import to_toml
from wideattn.config.schema import Study
from wideattn.store import provenance, storage
from wideattn.system.errors import DoesNotFit, NoTeacher, UserError

FORMAT_VERSION = 1
TRAINING_HASHES = "training-hashes.bin"
"""Eight bytes for each training text, which recognise it and do not reveal it."""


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

    def clear(self) -> None:
        """The result goes first and the record last, so that a crash leaves no false claim."""
        order = {"result.json": 0, "checkpoints": 1, "stable": 1, "run.json": 3}
        for entry in sorted(self.path.iterdir(), key=lambda entry: order.get(entry.name, 2)):
            if entry.name != ".lock":
                storage.remove(entry)

    def begin(
        self,
        study: Study,
        data: dict[str, Any],
        code: str,
        files: Mapping[str, str | bytes] = {},
    ) -> None:
        """The record's `code` lists every version of the code that has trained the run."""
        resumes = self.started and any(self.checkpoints.glob("*"))
        earlier = self.record()["code"] if resumes else []
        storage.write(self.path / "config.toml", to_toml(study))
        for name, content in files.items():
            storage.write(self.path / name, content)
        pretrained = study.model.model_dump(include={"pretrained", "revision", "sha256"})
        storage.write_json(
            self.path / "run.json",
            {
                "format_version": FORMAT_VERSION,
                "code": list(dict.fromkeys([*earlier, code])),
                "versions": provenance.versions(),
                "data": data,
                **(pretrained if study.model.pretrained else {}),
            },
        )

    def record(self) -> dict[str, Any]:
        record = storage.read_json(self.path / "run.json")
        if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
            raise UserError(f"{self.path / 'run.json'} is damaged: it has no format_version.")
        self.check_format(record["format_version"])
        return record

    def check_format(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format {version}, and this wideattn reads up "
                f"to {FORMAT_VERSION}. Upgrade wideattn."
            )

    def study(self) -> Study:
        return stored_study(self.path / "config.toml")

    def finish(self, result: dict[str, Any]) -> None:
        """Writes the result. It comes last, so a run with a result has everything else."""
        storage.write_json(self.path / "result.json", {"format_version": FORMAT_VERSION} | result)

    def reopen(self) -> None:
        storage.remove(self.path / "result.json")

    def result(self) -> dict[str, Any] | None:
        file = self.path / "result.json"
        return storage.read_json(file) if file.exists() else None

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
