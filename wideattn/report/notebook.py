"""A study's folder as DataFrames and matplotlib figures, at any stage of the study."""

import os
from collections.abc import Sequence
from functools import cached_property

import matplotlib.figure
import pandas as pd

from wideattn.config.schema import Study
from wideattn.config.sweep import expand
from wideattn.report.publish import contents
from wideattn.report.render.document import Figure, unfolded
from wideattn.report.sections import (
    figures,
    law,
)
from wideattn.report.status import tally
from wideattn.results import findings, records, status
from wideattn.results.entries import Outcome
from wideattn.results.recommendation import recommend
from wideattn.store import storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system.errors import UserError

Folder = str | os.PathLike[str]


def load_results(path: Folder | Sequence[Folder], *more: Folder) -> "Results | SeveralResults":
    """The studies in these folders, as far as they have come. It only reads, and needs no JAX.

    Several folders, or a list of them, give `SeveralResults`.
    """
    is_one = isinstance(path, str | os.PathLike)
    paths = [path, *more] if isinstance(path, str | os.PathLike) else [*path, *more]
    if not paths:
        raise UserError("Give a study's folder, or several.")
    each = {os.fspath(one): Results(StudyFolder(storage.path_of(one))) for one in paths}
    return each.popitem()[1] if is_one and not more else SeveralResults(each)


class SeveralResults:
    """The tables of several studies, one below the other. The column `study` has the folder."""

    studies: dict[str, "Results"]
    """Each one's own, with its figures."""

    def __init__(self, studies: dict[str, "Results"]) -> None:
        self.studies = studies
        self.runs, self.comparison, self.profile = map(
            self._joined, ("runs", "comparison", "profile")
        )

    @cached_property
    def curves(self) -> pd.DataFrame:
        return self._joined("curves")

    def _joined(self, name: str) -> pd.DataFrame:
        tables = (getattr(one, name).assign(study=folder) for folder, one in self.studies.items())
        return pd.concat(tables, ignore_index=True)


class Results:
    """What the folder held when it was loaded. Load it again to see newer runs."""

    study: Study
    """The resolved study."""
    runs: pd.DataFrame
    """As results.csv, with rows too for the runs whose `status` is running, stopped or left."""
    comparison: pd.DataFrame
    """As comparison.csv, of the runs that are done."""
    profile: pd.DataFrame
    """As profile.csv, and empty if the study has not been profiled."""

    def __init__(self, folder: StudyFolder) -> None:
        self._folder, self.study = folder, folder.study()
        self._statuses = status.read(folder, expand(self.study))
        self._findings = found = findings.so_far(folder)
        finished = {one.run.name: one for one in found.outcomes}
        self.runs = records.results(
            [
                finished.get(one.run.name)
                or Outcome(one.run, folder.run(one.run), {}, {"status": one.state})
                for one in self._statuses
            ]
        )
        self.comparison = records.comparison(found)
        self.profile = pd.DataFrame() if found.profile is None else found.profile

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row a run and step, with all that metrics.jsonl holds. It is read on first use.

        It also has `run`, `shape`, `seed` and the swept keys. A metric that was not logged at a
        step is NaN, and a running run's curve can be half a minute behind its training.
        """
        return records.curves(self._folder, [one.run for one in self._statuses])

    @property
    def figure_names(self) -> list[str]:
        """The figures that `figure` can draw from the runs that are done."""
        return list(self._drawings())

    def figure(self, name: str) -> matplotlib.figure.Figure:
        """One of the report's figures, drawn afresh, to show, change or save."""
        drawings = self._drawings()
        if not drawings:
            raise UserError(
                f"No run in {self._folder.path} is done, so its report has no figure yet. "
                "plot_curves() draws unfinished runs too."
            )
        if name not in drawings:
            raise UserError(f'This study has no figure "{name}". It has: {", ".join(drawings)}.')
        return drawings[name]

    def plot_curves(self, metric: str = "loss") -> matplotlib.figure.Figure:
        """A column of `curves` against the step, with a line for each run, finished or not."""
        runs = [one.run for one in self._statuses]
        if self.curves.empty:
            raise UserError(f"No run in {self._folder.path} has written its metrics yet.")
        logged = list(self.curves.loc[:, "step":].select_dtypes("number").columns[1:])
        if metric not in logged:
            raise UserError(f'No run has logged "{metric}". They have: {", ".join(logged)}.')
        return figures.by_run(self.curves, runs, metric).drawing

    def _drawings(self) -> dict[str, matplotlib.figure.Figure]:
        found = self._findings
        blocks = (
            contents(found, recommend(found), law.of_a_ladder(found))[0] if found.points else []
        )
        return {one.name: one.drawing for one in unfolded(blocks) if isinstance(one, Figure)}

    def __repr__(self) -> str:
        return f"<Results of {self._folder.path}: {tally(self._statuses)}>"
