"""A study's output folder, and the checks that keep two studies out of one.

- `report.html`, `report.md`: The recommendation, the score against latency, the verdict and its
  tables, and then diagnostics. The page is self-contained.
- `figures/`, `tables/`: Each figure as PNG and PDF, and each table as LaTeX.
- `recommendation.json`: The model to use: `choice` (a shape, a baseline's name, or null), `run`
  (its folder, or null), `run_name`, `reason`, and if undecided `needs`, the seeds and test examples
  that would decide it. `best_shape` and `best_shape_run` name a shape even when a baseline is the
  choice. `final` is false while `pending` lists a reason why the choice may change.
- `results.csv`: A row a run, with its `layers` and `width`, and the `tokens` and `flops` that it
  trained on, padding included. The FLOPs include a teacher's. Accuracies are fractions.
- `comparison.csv`, `effects.csv`: A row a shape and sweep point, with `difference`, `low`, `high`
  and `verdict`. The first is against the reference, and the second against `compare.control`.
- `scores.csv`: Each shape's and baseline's score.
- `likeness.csv`: The tokens' correlation and effective rank, by layer.
- `positions.csv`, `depths.csv`: Accuracy by position, for a5; and by hops, nesting or path length.
- `profile.csv`: Latency and memory.
- `faithfulness.csv`: The table of `wideattn faithfulness`.
- `study.toml`: The resolved study.
- `baselines/`: Each baseline's test predictions, and the latency and size of those that read texts.
- `teaching/`: Teachers' logits, in chunks of 4,096 texts. It may go once the students are done.
- `runs/`: A folder a run.

In CSV files, text that starts like a spreadsheet formula gets a leading apostrophe. A number, such
as the label -1, stays as it is.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import pandas as pd
from etils import epath

from wideattn.config.attention import owner_of
from wideattn.config.keys import Settings, show
from wideattn.config.loading import stored_study
from wideattn.config.printing import to_toml
from wideattn.config.released import BEFORE_CORRECTION
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, identity, slug
from wideattn.store import storage
from wideattn.store.run_folder import RunFolder
from wideattn.system.console import warn
from wideattn.system.errors import UserError

_WAY_OUT = "Choose another --out, or restore the setting."
_DERIVED = (
    *("report.html", "report.md", "figures/*.png", "figures/*.pdf", "tables/*.tex"),
    *("results.csv", "comparison.csv", "scores.csv", "likeness.csv", "positions.csv"),
    *("depths.csv", "effects.csv", "faithfulness.csv", "recommendation.json"),
)


@dataclass(frozen=True)
class StudyFolder:
    path: epath.Path

    @classmethod
    def of(cls, study: Study, out: epath.PathLike | None) -> "StudyFolder":
        return cls(storage.path_of(out or f"results/{slug(study.name)}"))

    def run(self, run: Run) -> RunFolder:
        return RunFolder(self.path / "runs" / run.name)

    def started_runs(self) -> list[RunFolder]:
        try:
            return [RunFolder(file.parent) for file in sorted(self.path.glob("runs/*/run.json"))]
        except OSError as error:
            raise UserError(f"Cannot list {self.path}; does the bucket exist? ({error})") from error

    def study(self) -> Study:
        if not (self.path / "study.toml").exists():
            raise UserError(f"{self.path} has no study.toml; give the --out folder of a study.")
        try:
            return stored_study(self.path / "study.toml")
        except UserError as error:
            raise UserError(f"{error} Delete it, and run the study's `compare` again.") from None

    def continuing(self, study: Study) -> Study:
        """The study as an earlier release read it, if that began this folder's runs."""
        if not (started := self.started_runs()):
            return study
        stored = self.study() if (self.path / "study.toml").exists() else started[0].study()
        if stored.data.rules > 1:
            return study
        kept = set(BEFORE_CORRECTION) - study.data.model_fields_set
        changes: Settings = {"fitted": []}
        if stored.data.fit_length and (
            study.data.fit_length or study.data.length >= stored.data.length
        ):
            kept |= {"length", "fit_length"}
            typical = study.profile.typical_length
            if not typical or study.data.fit_length:
                typical = stored.profile.typical_length
            changes["profile"] = study.profile.model_copy(update={"typical_length": typical})
            if study.data.length != stored.data.length:
                warn(f"{self.path} goes on with data.length = {stored.data.length}, as it began")
        changes["data"] = study.data.model_copy(update=stored.data.model_dump(include=kept))
        return study.model_copy(update=changes)

    def locked(self) -> AbstractContextManager[None]:
        """The lock held from checking the folder until a run has begun, so one study gets it."""
        return storage.locked(self.path, wait=True)

    def check(self, study: Study) -> None:
        source = study.data.path
        here = storage.absolute(self.path)
        if source and here.is_relative_to(storage.absolute(storage.path_of(source))):
            raise UserError(
                f"{self.path} is inside data.path, and would be read as data. Choose another --out."
            )
        # Without study.toml, each run is still checked against its own config.toml.
        if self.started_runs() and (self.path / "study.toml").exists():
            _check_same(self.study(), study, f"{self.path} holds another study")

    def check_run(self, run: Run, fingerprint: str) -> None:
        folder = self.run(run)
        recorded = folder.record()["data"]["fingerprint"]
        _check_same(folder.study(), run.study, f"{folder.path} is another run")
        if recorded != fingerprint:
            raise UserError(
                f"{folder.path} was trained on other data than data.path gives now (fingerprint "
                f"{recorded}, not {fingerprint}). Choose another --out, or restore the data."
            )

    def claim(self, study: Study) -> None:
        storage.write(self.path / "study.toml", to_toml(study))

    def withdraw_report(self) -> None:
        """Removes what was derived from the runs, before some of them are trained afresh."""
        for pattern in _DERIVED:
            for file in self.path.glob(pattern):
                storage.remove(file)

    def baseline_files(self, fingerprint: str, metric: str) -> tuple[epath.Path, epath.Path]:
        """The file of the baselines' test scores, and that of their latency and size."""
        folder, stem = self.path / "baselines", f"{fingerprint}-{metric}"
        return folder / f"{stem}.csv", folder / f"{stem}-costs.json"

    def profile(self) -> pd.DataFrame | None:
        file = self.path / "profile.csv"
        return storage.read_csv(file, ["model", "conditions"]) if file.exists() else None


def _fixed(study: Study) -> Settings:
    """The settings that may not change within a folder."""
    corrected = {f"data.{name}": getattr(study.data, name) for name in BEFORE_CORRECTION}
    return identity(study) | corrected


def _check_same(stored: Study, given: Study, problem: str) -> None:
    there, here = _fixed(stored), _fixed(given)
    for key in here | there:
        # A value that is added to a sweep, or taken out, can bring settings along.
        comes_along = owner_of(key) or key == "compare.reference"
        one_sided = comes_along and not (key in here and key in there)
        if there.get(key) != here.get(key) and not one_sided:
            raise UserError(
                f"{problem}: {key} is {show(there.get(key))} there and {show(here.get(key))} here. "
                + _WAY_OUT
            )
