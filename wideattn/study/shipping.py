"""`wideattn export DIR`: whatever a study recommends, checked against what the study scored."""

from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from wideattn import baselines
from wideattn.baselines.base import Labels
from wideattn.config.keys import Settings
from wideattn.data.dataset import Dataset
from wideattn.data.source import READER
from wideattn.inference import calibration
from wideattn.results import findings
from wideattn.results.findings import Outcome
from wideattn.results.recommendation import recommend
from wideattn.store import storage
from wideattn.store.owned import write_export
from wideattn.store.study_folder import StudyFolder
from wideattn.system.console import progress, say, warn
from wideattn.system.errors import UserError
from wideattn.trained import export, files
from wideattn.trained.run import TrainedRun, check_threshold

if TYPE_CHECKING:  # ONNX is an extra
    from wideattn.trained.export.for_onnx import Export

_MOST_CHECKED = 4000  # texts
# In probability. Between two classes this close, the rounding of bfloat16 can decide.
_NEARLY_TIED = 0.05


def ship(
    study: StudyFolder,
    form: str,
    out: epath.Path | None,
    calibrated: bool,
    abstain_below: float,
    overrides: Settings,
) -> list[epath.Path]:
    """Writes the export, and returns its files. `overrides` may say where the data is now."""
    found = findings.read(study)
    choice = recommend(found)
    if not (outcome := choice.outcome or choice.best_shape):
        best = max(found.entries, key=lambda entry: entry.merit, default=None)
        way_out = (
            f" The best run on validation is {best.best_on_validation.folder.path}." if best else ""
        )
        raise UserError(
            f"{study.path} recommends nothing, so give one run. {choice.reason}{way_out}"
        )
    if choice.pending:
        warn(f"the recommendation is provisional: {'; '.join(choice.pending)}")
    say(f"The study recommends {outcome.run.name if choice.outcome else choice.choice}")
    run, folder = TrainedRun(outcome.folder), out or study.path / export.FORMATS[form].folder
    module = export.module_for(form, folder)
    has_script = form == "onnx" and module.has_script(run)
    if choice.outcome and not has_script:
        if overrides:
            raise UserError("--set is for the ONNX export of texts. No other export reads data.")
        return export.export(run, form, folder, calibrated, abstain_below)
    if not has_script:
        raise UserError(
            f"The study recommends the baseline {choice.choice}, and only a classifier of texts "
            f"is exported, with --format onnx. The best shape's run is {outcome.folder.path}."
        )
    config = files.reading(run, overrides, new_file=False)
    try:
        data = run.own_data(config)
    except UserError as error:
        if not choice.outcome or run.card["reader"] == READER:
            raise
        say(f"The export is checked against the run, and not on its test texts. {error}")
        return export.export(run, form, folder, calibrated, abstain_below)
    if choice.outcome:
        made, scored = module.of_run(run, calibrated, abstain_below), outcome.predictions.prediction
    else:
        check_threshold(abstain_below)
        made = _of_baseline(module, str(choice.choice), outcome, data)
        made.config["abstain_below"] = abstain_below
        file, _ = study.baseline_files(data.fingerprint, found.study.compare.metric)
        scored = storage.read_csv(file)[choice.choice]
    _check_predictions(made, data, scored.to_numpy(), str(choice.choice))
    return [folder / name for name in write_export(folder, *made)]


def _of_baseline(for_onnx: Any, name: str, outcome: Outcome, data: Dataset) -> "Export":
    """It is fitted again, and calibrated, since the margins of an SVM are no probabilities."""
    say(f"Fitting {name} again")
    study = outcome.run.study
    suitable = baselines.suitable(data, study.compare.metric, study.model.checkpoint)
    baseline = next(one for one in suitable if one.name == name)
    baseline.fit()
    made = for_onnx.of_baseline(baseline.as_model(), data)
    examples, texts = _sample(list(data.texts(data.validation, keep_case=True)))
    logits = made.classifier().logits(texts)
    labels = data.validation.labels[examples]
    # An SVM's margins are small, but without a mistake nothing says how much to sharpen them.
    lowest = 0.01 if (logits.argmax(1) != labels).any() else calibration.LOWEST
    temperature = calibration.temperature(logits, labels, lowest)
    made.config.update(baseline=name, temperature=temperature)
    return made


def _check_predictions(made: "Export", data: Dataset, scored: Labels, name: str) -> None:
    examples, texts = _sample(list(data.texts(data.test, keep_case=True)))
    classifier, each = made.classifier(), []
    with progress("Checking the export", len(texts)) as update:
        for start in range(0, len(texts), 256):
            each.append(classifier.probabilities(texts[start : start + 256]))
            update(start)
    chances = np.concatenate(each)
    behind = chances.max(1) - chances[np.arange(len(texts)), scored[examples]]
    if wrong := np.count_nonzero(~(behind <= _NEARLY_TIED)):
        raise UserError(
            f"The export of {name} gives {wrong:,} of {len(texts):,} test texts another label "
            "than the study scored, so nothing was written. Have its files or libraries changed?"
        )
    tied = f", but for {ties:,} near tie(s)" if (ties := np.count_nonzero(behind)) else ""
    say(f"On {len(texts):,} test texts it gives the labels that the study scored{tied}")


def _sample(texts: list[list[str]]) -> tuple[Labels, list[list[str]]]:
    examples = np.sort(np.random.default_rng(0).permutation(len(texts))[:_MOST_CHECKED])
    return examples, [texts[example] for example in examples]
