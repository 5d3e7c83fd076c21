"""The ONNX export of what a study recommends, checked against what the study scored."""

import numpy as np

from wideattn import baselines
from wideattn.baselines.base import Labels
from wideattn.classify import calibration
from wideattn.classify.onnx import export
from wideattn.classify.onnx.export import Export
from wideattn.config.keys import Settings
from wideattn.data.dataset import Dataset
from wideattn.data.source import READER
from wideattn.results.recommendation import Recommendation
from wideattn.store import storage
from wideattn.store.study_folder import StudyFolder
from wideattn.system.console import progress, say
from wideattn.system.errors import UserError
from wideattn.trained import files
from wideattn.trained.run import TrainedRun, check_threshold

_MOST_CHECKED = 4000  # texts
# In probability. Between two classes this close, the rounding of bfloat16 can decide.
_NEARLY_TIED = 0.05


def checked_export(
    study: StudyFolder,
    choice: Recommendation,
    run: TrainedRun,
    overrides: Settings,
    calibrated: bool,
    abstain_below: float,
) -> Export:
    """The export of `run`, or of the baseline that is recommended in its place."""
    config, name = files.reading(run, overrides, new_file=False), str(choice.choice)
    try:
        data = run.own_data(config)
    except UserError as error:
        if not choice.outcome or run.card["reader"] == READER:
            raise
        say(f"The export is checked against the run, and not on its test texts. {error}")
        return export.of_run(run, calibrated, abstain_below)
    if choice.outcome:
        made = export.of_run(run, calibrated, abstain_below)
        scored = choice.outcome.predictions.prediction
    else:
        check_threshold(abstain_below)
        metric = study.study().compare.metric
        made = _of_baseline(name, data, metric, run.study.model.checkpoint)
        made.config["abstain_below"] = abstain_below
        scored = storage.read_csv(study.baseline_files(data.fingerprint, metric)[0])[name]
    _check_predictions(made, data, scored.to_numpy(), name)
    return made


def _of_baseline(name: str, data: Dataset, metric: str, checkpoint: str | None) -> Export:
    """It is fitted again, and calibrated, since the margins of an SVM are no probabilities."""
    say(f"Fitting {name} again")
    baseline = next(one for one in baselines.suitable(data, metric, checkpoint) if one.name == name)
    baseline.fit()
    made = export.of_baseline(baseline.as_model(), data)
    examples, texts = _sample(list(data.texts(data.validation, keep_case=True)))
    logits = made.classifier().logits(texts)
    labels = data.validation.labels[examples]
    # An SVM's margins are small, but without a mistake nothing says how much to sharpen them.
    lowest = 0.01 if (logits.argmax(1) != labels).any() else calibration.LOWEST
    temperature = calibration.temperature(logits, labels, lowest)
    made.config.update(baseline=name, temperature=temperature)
    return made


def _check_predictions(made: Export, data: Dataset, scored: Labels, name: str) -> None:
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
