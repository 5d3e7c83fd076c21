"""A study's output folder, and the checks that keep two studies out of one.

- `report.html`, `report.md`: The answer, what qualifies it and the next command, and then folded
  the verdict, its tables and diagnostics. The page is self-contained.
- `figures/`, `tables/`: Each figure as PNG and PDF, and each table as LaTeX.
- `recommendation.json`: The model to use: `choice` (a shape, a baseline's name, or null), `run`
  (its folder, or null), `run_name`, `reason`, and if undecided `needs`, the seeds and test examples
  that would decide it. `best_shape` and `best_shape_run` name a shape even when a baseline is the
  choice. `final` is false while `pending` lists a reason why the choice may change.
- `results.csv`: A row a run, with its `layers` and `width`, and the `tokens` and `flops` that it
  trained on, padding included. The FLOPs include a teacher's. Accuracies are fractions.
- `comparison.csv`, `effects.csv`: A row a shape and sweep point, with `difference`, `low`, `high`
  and `verdict`. The first is against the reference, and the second against `compare.control`.
  `steps` and `reference_steps` are those that the two took, and `weights_ratio`, `flops_ratio` and
  `tokens_ratio` say how much the shape had for each of the other's.
- `rates.csv`: A row a trial of `train.learning_rate = "auto"`: its `shape`, its `learning_rate`,
  its score on validation, which is empty if it was given up, and whether it was `chosen`.
- `tests.csv`: A row a test of `wideattn evaluate` and a shape: its `items`, or with `unit` a
  folder's paradigms; those left out as `in_train`; `chance`; the `score` with `score_low` and
  `score_high`; the mean `log_probability` of the right answer; the accuracy `normalised` by the
  choices' lengths; and the columns of `comparison.csv`, for that test.
- `items.csv`: A row a `run`, `test` and `item`, from 0: whether it is `correct`, and the
  `log_probability` of the right answer, in nats. Items that are left out have no row.
- `copying.csv`, `context.csv`: A language model's probes: copying, with the columns of
  `tests.csv`, and each shape's loss by position in the window.
- `law.json`: A ladder's law, as `wideattn scaling` writes it.
- `layers.csv`: A row a `layer` of a pretrained source, from 0: the `turn` that it gives the stream,
  as 1 − the mean cosine, and in nats the `loss_without` it, what that adds as `cost`, and the
  `divergence` from the whole model.
- `reshaping.csv`: A row a reshaped model and its source: the `method` chosen, the test `loss` in
  nats, that of `plain_dropping` and that `before_healing`, the `divergence` from the source, their
  `agreement` on the likeliest token, `token_ms` and `cache_mb`. Columns that end in `_low` and
  `_high` are 95% intervals, and `extra_loss` is over the source's.
- `scores.csv`: Each shape's and baseline's score.
- `likeness.csv`: The tokens' correlation and effective rank, by layer.
- `positions.csv`, `depths.csv`: Accuracy by position, for a5; and by hops, nesting or path length.
- `profile.csv`, `profiled.toml`: Latency and memory, and the study that they were measured for.
- `faithfulness.csv`: The table of `wideattn faithfulness`.
- `study.toml`: The resolved study, which `wideattn compare DIR` goes on with.
- `baselines/`: Each baseline's test predictions, and the latency and size of those that read texts.
- `teaching/`: Teachers' logits, in chunks of 4,096 texts. It may go once the students are done.
- `reshaped/`: The layers of each reshaped model before it heals. It may go once the runs are done.
- `scored/`: Every score that `evaluate` has finished. To take a test out of the report, delete its
  file in `scored/tests/`.
- `runs/`: A folder a run.
- `trials/`: A folder for each trial of a learning rate. It may go once the runs are done, but
  `rates.csv` is made from it.
- `.wideattn-files.json`: The hash of each file that a command wrote, and so may write again.

In CSV files, text that starts like a spreadsheet formula gets a leading apostrophe. A number, such
as the label -1, stays as it is.
"""

import os
import shlex
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass

import pandas as pd
from etils import epath

from wideattn.config.keys import Settings, show
from wideattn.config.loading import presets
from wideattn.config.rates import Search, tried_for
from wideattn.config.schema import Study
from wideattn.config.sweep import Run, identity, model_key, models_of, slug
from wideattn.model.settings.attention import owner_of
from wideattn.store import migrate, owned, storage, stored_study
from wideattn.store.owned import Files, Output
from wideattn.store.run_folder import RunFolder
from wideattn.system.errors import UserError

_CSV = "results comparison scores likeness positions depths effects rates "
_CSV += "tests items copying context layers reshaping"
_FIGURES = """accuracy answer aspect-ratio by-length by-position compute cost differences
    effective-length effects layers learning-curves likeness shape tests time-a-token trade-off"""
_TABLES = """accuracy against-softmax answer by-class by-depth by-hops by-length by-nesting-depth
    by-path-length confused-pairs continuations coverage data distillation effective-length effects
    latency likeness methods tests time-a-token wide-and-deep widths worst-classes"""
_OF_THE_REPORT = (
    *("report.html", "report.md", "recommendation.json"),
    *(f"{name}.csv" for name in _CSV.split()),
    *(f"figures/{name}.{form}" for name in _FIGURES.split() for form in ("png", "pdf")),
    *(f"tables/{name}.tex" for name in _TABLES.split()),
)
_OF_THE_PROFILE = ("profile.csv", "profiled.toml")
WORKING_FOLDERS = ("runs", "trials", "baselines", "teaching", "reshaped", "scored", "trace")


@dataclass(frozen=True)
class StudyFolder:
    path: epath.Path

    @classmethod
    def of(cls, study: Study, out: epath.PathLike | None) -> "StudyFolder":
        return cls(storage.path_of(out or f"results/{slug(study.name)}"))

    @classmethod
    def named(cls, study: epath.PathLike) -> "StudyFolder | None":
        """The folder, if this is one and not a preset or a file."""
        if os.fspath(study) in presets() or not (path := storage.path_of(study)).is_dir():
            return None
        return cls(path)

    @property
    def argument(self) -> str:
        """The folder as it is typed in a command, where a bare name could be a preset's."""
        name = os.fspath(self.path)
        return shlex.quote(name if "/" in name or name == "." else f"./{name}")

    def run(self, run: Run) -> RunFolder:
        return RunFolder(self.path / ("trials" if run.is_trial else "runs") / run.name)

    def trials_of(self, search: Search) -> list[RunFolder]:
        model = tried_for(search.runs[0], search.narrowed)
        return [one for one in self.started_trials() if one.name.startswith(f"{model}-steps=")]

    def started_trials(self) -> list[RunFolder]:
        return [RunFolder(file.parent) for file in sorted(self.path.glob("trials/*/run.json"))]

    def started_runs(self) -> list[RunFolder]:
        try:
            return [RunFolder(file.parent) for file in sorted(self.path.glob("runs/*/run.json"))]
        except OSError as error:
            raise UserError(f"Cannot list {self.path}; does the bucket exist? ({error})") from error

    def auto_dtype(self, but_for: Collection[str]) -> str | None:
        """What `model.dtype = "auto"` meant to the runs so far, whatever hardware they met."""
        for run in self.started_runs():
            with suppress(UserError):  # a damaged run is named when its turn comes
                counts = run.name not in but_for and run.study().model.dtype == "auto"
                if counts and (dtype := (run.result() or run.record()).get("dtype")):
                    return dtype
        return None

    def _study_file(self) -> epath.Path:
        if not (file := self.path / "study.toml").exists():
            raise UserError(f"{self.path} has no study.toml; give the --out folder of a study.")
        return file

    def settings(self) -> Settings:
        return stored_study.settings_in(self._study_file())

    def study(self) -> Study:
        file = self._study_file()
        try:
            return stored_study.read(file)
        except UserError as error:
            raise UserError(f"{error} Move it away, and run the study's `compare` again.") from None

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
        if not (self.started_runs() and (self.path / "study.toml").exists()):
            return
        if change := _first_change(self.study(), study):
            raise UserError(
                f"{self.path} holds another study: {change}. `wideattn compare {self.argument}` "
                "goes on with the study that is stored there. For this one, choose another --out."
            )

    def check_run(self, run: Run) -> None:
        there = self.run(run).study()
        if run.study.train.learning_rate == "auto":  # which the run has as a number
            there = Run({}, there).changed(train={"learning_rate": "auto"}).study
        if change := _first_change(there, run.study):
            raise UserError(
                f"{self.run(run).path} is another run: {change}. Restore the setting, in "
                "study.toml too if you have edited that, or choose another --out."
            )

    def check_edits(self, runs: Iterable[Run]) -> None:
        """Refuses a study.toml that has been edited so that it misdescribes these runs."""
        if not Output(self.path, "compare").is_unchanged("study.toml"):
            for run in runs:
                self.check_run(run)

    def check_can_write(self, study: Study) -> None:
        """Refuses a file of the user's that `compare` would otherwise meet only after training."""
        if not self._holds(study):
            own = Output(self.path, "compare")
            if stored_study.is_current(self.path / "study.toml") and not own.is_unchanged(
                "study.toml"
            ):
                raise UserError(
                    f"{self.path / 'study.toml'} has been edited, so it is not written over. Make "
                    f"this change there too, and run `wideattn compare {self.argument}`."
                )
            own.check(["study.toml"])
        self.check_can_write_report()
        if study.profile.enabled:
            self.check_can_write_profile()

    def check_can_write_report(self) -> None:
        Output(self.path, "report").check(_OF_THE_REPORT)

    def check_can_write_profile(self) -> None:
        Output(self.path, "profile").check(_OF_THE_PROFILE)

    def _holds(self, study: Study) -> bool:
        """Whether study.toml says just this already, as it does if a user has edited it so."""
        with suppress(UserError):
            return stored_study.is_current(self._study_file()) and self.study() == study
        return False

    def claim(self, study: Study) -> None:
        if not self._holds(study):
            Output(self.path, "compare").write({"study.toml": stored_study.text_of(study)})

    def write(self, command: str, files: Files) -> None:
        with self.locked():  # several commands share the folder's record
            Output(self.path, command).write(files)

    def withdraw_report(self) -> None:
        """Removes what was derived from the runs, before some of them are trained afresh."""
        for command in ("report", "faithfulness"):
            Output(self.path, command).write({})

    def baseline_files(self, fingerprint: str, metric: str) -> tuple[epath.Path, epath.Path]:
        """The file of the baselines' test scores, and that of their latency and size."""
        folder, stem = self.path / "baselines", f"{fingerprint}-{metric}"
        return folder / f"{stem}.csv", folder / f"{stem}-costs.json"

    def write_profile(self, study: Study, table: pd.DataFrame) -> None:
        contents = storage.as_csv(table), stored_study.text_of(study)
        self.write("profile", dict(zip(_OF_THE_PROFILE, contents, strict=True)))

    def profile(self, study: Study) -> pd.DataFrame | None:
        """The rows of the study's models. `wideattn profile` may have measured others here."""
        file, profiled = (self.path / name for name in _OF_THE_PROFILE)
        if file.name not in owned.names_in(self.path) or not file.exists():
            return None
        table, models = storage.read_csv(file, ["model", "conditions"]), models_of(study)
        if profiled.exists():
            measured = set(map(model_key, models_of(stored_study.read(profiled))))
            models = [run for run in models if model_key(run) in measured]
        else:
            table = migrate.profile(table, models)
        own = table[table.model.isin([run.model_name for run in models])]
        return own if len(own) else None


class LoneRunFolder(StudyFolder):
    """The place of a study of one run, which is that run's own folder."""

    def run(self, run: Run) -> RunFolder:
        return super().run(run) if run.is_trial else RunFolder(self.path)

    def started_runs(self) -> list[RunFolder]:
        return [RunFolder(self.path)] if RunFolder(self.path).started else []


def _first_change(stored: Study, given: Study) -> str | None:
    """In words, the first setting that may not change within a folder, and has."""
    there, here = identity(stored), identity(given)
    for key in here | there:
        # A value that is added to a sweep, or taken out, can bring settings along.
        comes_along = owner_of(key) or key in ("compare.reference", "model.scale_every_attention")
        one_sided = comes_along and not (key in here and key in there)
        if there.get(key) != here.get(key) and not one_sided:
            return f"{key} is {show(there.get(key))} there and {show(here.get(key))} here"
    return None
