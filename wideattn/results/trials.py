"""What the trials of learning rates have found. Only their scores on validation are read."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from wideattn.config import rates
from wideattn.config.sweep import Run
from wideattn.data.metrics import METRICS
from wideattn.store.run_folder import RunFolder, is_final
from wideattn.store.study_folder import StudyFolder


def scores_of(folder: StudyFolder, trials: Iterable[Run]) -> rates.Scores:
    """Those of the trials that have ended."""
    return _scores(map(folder.run, trials))


def _scores(folders: Iterable[RunFolder]) -> rates.Scores:
    found: dict[float, tuple[float, ...] | None] = {}
    for folder in folders:
        if (result := folder.result()) and is_final(result):
            found[float(folder.study().train.learning_rate)] = _merit(result)
    return found


def _merit(result: dict[str, Any]) -> tuple[float, float] | None:
    """The loss decides between equal accuracies."""
    if result["status"] != "done":
        return None
    metric = result["metric"]
    return METRICS[metric].sign * result[f"validation_{metric}"], -result["validation_loss"]


def table(folder: StudyFolder, runs: list[Run]) -> pd.DataFrame:
    """rates.csv: a row a trial."""
    rows = []
    for search in (search for chain in rates.chains(runs) for search in chain):
        run = search.runs[0]
        by_search: dict[tuple, list[RunFolder]] = {}
        for trial in folder.trials_of(search):
            study = trial.study()
            by_search.setdefault((study.model.width, study.train.steps, *study.seeds), []).append(
                trial
            )
        for (width, steps, seed), trials in by_search.items():
            scores, metric = _scores(trials), run.study.compare.metric
            for rate, merit in sorted(scores.items()):
                rows.append(
                    {"shape": str(run.shape), "learning_rate": rate}
                    | {f"validation_{metric}": merit and METRICS[metric].sign * merit[0]}
                    | {"chosen": rate == rates.best(scores), "model": rates.model_of(run)}
                    | {"width": width, "steps": steps, "seed": seed}
                )
    return pd.DataFrame(rows)
